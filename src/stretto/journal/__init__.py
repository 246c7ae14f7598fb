"""Keeps and replays the records of runs."""
