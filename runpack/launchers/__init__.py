"""How the processes of a step are started."""
