"""What every part needs and none owns: errors, files, processes, shell quoting and progress."""
