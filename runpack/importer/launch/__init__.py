"""Recognises what a script starts, and through which srun, container and launcher."""
