"""Freeze an ML training run into one file, and run it on Slurm in a container."""

__version__ = "0.1.0"
