#!/bin/bash
source "$VENV/bin/activate"
srun python dump.py "$(basename "$(command -v python)")"
