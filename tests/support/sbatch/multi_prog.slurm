#!/bin/bash
#SBATCH --ntasks=3
cat >tasks.conf <<CONF
0 python dump.py server
1-2 python dump.py client %t %o
CONF
srun --multi-prog tasks.conf
