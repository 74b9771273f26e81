"""Looks after the store and the machine: `gc`, `rm`, `verify` and `doctor`."""
