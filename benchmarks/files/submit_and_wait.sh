#!/bin/bash
# Waits on a file, because `sbatch --wait` looks only every few seconds.
rm -f ../hand-written.status
sbatch hand_written.sh "$@" || exit
until [[ -s ../hand-written.status ]]; do sleep 0.05; done
exit "$(<../hand-written.status)"
