"""Agents, their tools, and the checks on what they read and say."""
