"""Runs containers with Apptainer or SingularityCE."""
