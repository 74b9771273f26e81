"""Turns a bundle, a site and flags into a job script. Nothing here does I/O."""
