"""Repeats, compares and shares runs: `reproduce`, `diff`, `export` and `checkout`."""
