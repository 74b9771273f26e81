"""Turns the launches that a script makes into a recipe and a site file."""
