#!/bin/bash
#SBATCH --ntasks=2
printf 'one\ntwo' | srun python dump.py --read
srun --input=seeds.txt -n1 python dump.py --read
srun -n1 python - dump.py <<'PYTHON'
import subprocess, sys
subprocess.run([sys.executable, sys.argv[1], "from a heredoc"])
PYTHON
