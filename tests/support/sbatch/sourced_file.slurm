#!/bin/bash
#SBATCH --nodes=1
source "$SITE/start.sh"
. ./settings.sh
announce srun python dump.py "$DATA" "$EPOCHS"
