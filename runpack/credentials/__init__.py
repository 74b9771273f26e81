"""Recognises credentials, by their names and by their formats."""
