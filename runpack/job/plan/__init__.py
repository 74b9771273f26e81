"""Turns a bundle, a site and options into a job script. Nothing here does I/O."""
