#!/bin/bash
# Runs each program in a process of its own, or those whose paths match the pattern $1.
for program in programs/*/*.{py,sh}; do
    [[ $program =~ ${1:-.} ]] || continue
    echo "=== ${program#programs/}"
    if [[ $program == *.py ]]; then python -u "$program"; else bash -e -o pipefail "$program"; fi 2>&1
    echo "exit $?"
done
