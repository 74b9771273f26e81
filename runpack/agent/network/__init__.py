"""The network between nodes. It belongs to the machine, so a job takes its settings and plug-ins from there."""
