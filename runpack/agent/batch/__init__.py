"""Runs a launch script as sbatch would, and stands in for the programs that only the host has."""
