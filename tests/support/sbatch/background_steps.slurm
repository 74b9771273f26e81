#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --cpus-per-task=2
srun --nodes=1 --ntasks=1 python -c 'import time; open("up", "w"); time.sleep(300)' &
until [[ -e up ]]; do sleep 0.1; done
scancel "$SLURM_JOB_ID.0"
wait

port=$((19000 + SLURM_JOB_ID % 1000)) # the server of the job before may not have ended
mapfile -t hosts < <(scontrol show hostnames)
srun --nodes=1 --ntasks=1 -w "${hosts[1]}" python -m http.server "$port" --directory conf &
server=$!
fetch='import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'
until answer=$(python -c "$fetch" "http://${hosts[1]}:$port/train.yaml" 2>/dev/null); do sleep 0.2; done
srun --nodes=1 --ntasks=1 -w "${hosts[0]}" python dump.py "$answer"
kill "$server"
