"""Turns an image source into a base and layers."""
