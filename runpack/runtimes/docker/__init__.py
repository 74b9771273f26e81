"""Runs containers with Docker, on one machine."""
