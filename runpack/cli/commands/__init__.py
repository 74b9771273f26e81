"""One file a command, with a function `command`. A trailing _ in its name is dropped."""
