"""A run from its preparation to its end: prepare, plan, start, observe, resume and cancel."""
