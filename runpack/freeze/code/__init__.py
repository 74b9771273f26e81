"""Freezes a work tree: which files to take, their tar, and the git state."""
