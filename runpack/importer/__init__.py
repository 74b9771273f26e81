"""Reads a launch script without running it, to write a recipe from it and to find its bugs."""
