#!/bin/bash -l
source "$VENV/bin/activate"
/usr/bin/srun python dump.py "by its path" "$(basename "$(command -v python)")"
export PATH=$VENV/bin:/usr/bin:/bin
srun python dump.py "on a new PATH" &
wait $!
no-such-program 2>message.txt
python dump.py "$?" "$(cut -d: -f2- message.txt)"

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
