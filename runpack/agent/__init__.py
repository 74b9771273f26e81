"""Runs inside the container, around the user's program. Standard library only, Python 3.7 and later."""
