"""Watches what a job's processes do with files: a preloaded library, and the agent's side of it."""
