#!/bin/bash -l
source "$VENV/bin/activate"
/usr/bin/srun python dump.py "by its path" "$(basename "$(command -v python)")"
export PATH=$VENV/bin:/usr/bin:/bin
srun python dump.py "on a new PATH" &
wait $!
no-such-program 2>message.txt
python dump.py "$?" "$(cut -d: -f2- message.txt)"
