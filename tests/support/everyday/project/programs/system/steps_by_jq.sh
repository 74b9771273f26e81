#!/bin/bash
set +e
STEPS=$(jq .steps c.json)
python -c 'import sys; print("steps", sys.argv[1] or 10)' "$STEPS"
