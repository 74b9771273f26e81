#!/bin/bash
export KEPT=1 DROPPED=2
srun --export=ALL,ADDED=3 python dump.py all
srun --export=KEPT,PATH,DUMPS,ADDED=4 "$(command -v python)" dump.py some
