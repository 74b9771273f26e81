#!/bin/bash
# Prints the variables before and after the given script is sourced, with an empty entry in between.
runpack_script=$1
set --
export HOME=/runpack/home # as in a job
env -0
printf '\0'
# shellcheck source=/dev/null
. "$runpack_script" >&2 || { echo "sourcing $runpack_script failed with status $?" >&2 && exit 1; }
exec env -0
