#!/bin/sh
# Launchers start this in place of the training program, so that each rank has a supervisor.
RUNPACK_HELPER=1 exec "$RUNPACK_PYTHON" -I -S /runpack/agent rank "$@"
