#!/bin/bash
#SBATCH --time=5
size=7
while (($#)); do
    case $1 in
    --size) size=$2 && shift 2 ;;
    *) rest+=("$1") && shift ;;
    esac
done
python dump.py "$size" "${rest[@]}" "$(basename "$0")" "${UNSET_HERE:-default}"

source "$SITE/start.sh"
. ./settings.sh
export KEPT=1 DROPPED=2
announce srun --export=ALL,ADDED=3 python dump.py all "$DATA" "$EPOCHS"
srun --export=KEPT,PATH,DUMPS,ADDED=4 "$(command -v python)" dump.py some

export PYTHONPATH=$PWD
srun --chdir=conf python ../dump.py chdir
pushd conf >/dev/null || exit
srun python -m dump pushd
popd >/dev/null || exit
srun task.sh "found in the folder"
