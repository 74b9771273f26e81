#!/bin/bash
# Sources the given activation scripts, and prints the variables that result.
runpack_scripts=("$@")
set --
for runpack_script in "${runpack_scripts[@]}"; do
    # shellcheck source=/dev/null
    . "$runpack_script" >&2
done
exec /usr/bin/env -0
