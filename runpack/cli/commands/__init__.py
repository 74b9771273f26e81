"""One file a command, with a function `command`. A trailing _ in its name is dropped.

A new one also needs a place in `runpack.cli.COMMAND_GROUPS`. Then `make docs` adds it to the manual.
"""
