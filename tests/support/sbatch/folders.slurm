#!/bin/bash
export PYTHONPATH=$PWD
srun --chdir=conf python ../dump.py chdir
pushd conf >/dev/null || exit
srun python -m dump pushd
popd >/dev/null || exit
srun task.sh "found in the folder"
