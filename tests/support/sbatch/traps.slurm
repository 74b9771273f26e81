#!/bin/bash
finish() { python dump.py "on exit" "$?"; }
trap finish EXIT
trap 'python dump.py "on signal"; kill "$step"' USR1
srun python -c 'import time; open("up", "w"); time.sleep(300)' &
step=$!
until [[ -e up ]]; do sleep 0.1; done
scancel --batch --signal=USR1 "$SLURM_JOB_ID"
wait "$step"
wait "$step"
python dump.py "the step ended" "$?"
