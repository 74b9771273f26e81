"""`runpack compare`: many runs side by side, as a table and as curves."""
