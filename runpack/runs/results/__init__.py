"""Reads what a run produced: its metrics, and the values in its files."""
