"""Freezes a launch script as it is, with the environment, modules, code and images that it turns to."""
