#!/bin/bash
source "$SITE/start.sh"
. ./settings.sh
export KEPT=1 DROPPED=2
announce srun --export=ALL,ADDED=3 python dump.py all "$DATA" "$EPOCHS"
srun --export=KEPT,PATH,DUMPS,ADDED=4 "$(command -v python)" dump.py some
