#!/bin/bash
# Prints the variables before and after the activation, with an empty entry in between.
# The argument is the path of a script, or commands that start by sourcing one.
runpack_script=$1
set --
export HOME=/runpack/home # as in a job
env -0
printf '\0'
# shellcheck source=/dev/null
case $runpack_script in
"source "* | ". "*) eval "$runpack_script" ;;
*) . "$runpack_script" ;;
esac >&2 || { echo "$runpack_script failed with status $?" >&2 && exit 1; }
exec env -0
