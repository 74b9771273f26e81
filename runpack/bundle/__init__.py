"""The bundle format and the store."""
