"""The two things that a watched run is stopped for: unfrozen code that has changed, and replacing another's result."""
