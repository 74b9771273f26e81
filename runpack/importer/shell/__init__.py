"""Evaluates bash with no side effects. What only a real run could know stays a symbol."""
