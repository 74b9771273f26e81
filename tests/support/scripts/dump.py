"""Stands for a training program: prints its arguments, its variables and the configs that they name."""

import json
import os
import sys


def seen(text):
    """A generated file counts by its content, and the job's own values by their names."""
    name, equals, path = text.rpartition("=")
    if path.endswith(".json") and os.path.isfile(path):
        with open(path) as file:
            return [name + equals, file.read()]
    for variable in ("MASTER_ADDR", "MASTER_PORT", "SLURM_JOB_ID"):
        if value := os.environ.get(variable):
            text = text.replace(f"<{value}>", variable)
    return text


names = [name for name in os.environ if name.startswith("T_")] + os.environ.get("T_ALSO", "").split()
report = {
    "arguments": [seen(word) for word in sys.argv[1:]],
    "variables": {name: seen(os.environ.get(name, "unset")) for name in names},
    "folder": os.getcwd(),
}
sys.stdout.write(f"DUMP {json.dumps(report, sort_keys=True)}\n")
