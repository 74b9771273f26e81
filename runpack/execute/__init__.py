"""Carries out a plan, on Slurm or on this machine."""
