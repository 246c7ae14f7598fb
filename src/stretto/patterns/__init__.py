"""The patterns, one to a file."""
