"""What the commands do, free of parsing and printing."""
