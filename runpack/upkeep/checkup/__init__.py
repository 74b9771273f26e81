"""`runpack doctor --job`: one small job that looks at a cluster from its compute nodes."""
