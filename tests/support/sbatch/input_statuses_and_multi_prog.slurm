#!/bin/bash
#SBATCH --ntasks=3
printf 'one\ntwo' | srun -n2 python dump.py --read
srun --input=seeds.txt -n1 python dump.py --read
srun -n1 python - dump.py <<'PYTHON'
import subprocess, sys
subprocess.run([sys.executable, sys.argv[1], "from a heredoc"])
PYTHON

srun -n2 bash -c 'exit $((SLURM_PROCID * 3))'
first=$?
srun -n1 no-such-program
second=$?
if ! srun -n1 bash -c 'kill -SEGV $$'; then third=failed; fi
python dump.py "$first" "$second" "$third"

cat >tasks.conf <<CONF
0 python dump.py server
1-2 python dump.py client %t %o
CONF
srun --multi-prog tasks.conf
