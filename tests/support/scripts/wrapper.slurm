#!/usr/bin/env bash
#SBATCH --nodes=2 --ntasks-per-node=1
#SBATCH --export=ALL,T_FROM_HEADER=yes
set -euo pipefail

size=7 extra=() tags=""
usage() { echo "usage: $0 MODEL [--size N] [--fast] [--tag T]" >&2; exit 2; }
[[ $# -ge 1 ]] || usage
model=$1; shift
while (( $# )); do
    case "$1" in
        --size) size=$2; shift 2 ;;
        --tag=*) tags+="${1#*=},"; shift ;;
        --fast|-f) extra+=(--precision bf16 "--note=it's \"fast\""); shift ;;
        *) usage ;;
    esac
done
if (( size > 10 )); then lr=1.5e-4; elif [ "$model" = tiny ]; then lr=1e-2; else lr=3e-4; fi
[ -d data ] || { echo "no data" >&2; exit 1; }

shards=()
for part in a b; do
    shards+=($(dirname $(ls -d data/$part/*/rows.txt)))
done
export T_NAME="${model^^}-${size}b" T_SEED=${T_SEED:-17}
TASK="python dump.py --rank \$SLURM_PROCID --lr $lr --tags ${tags%,} --shards ${shards[@]} --quoted 'a  b;c'"
T_ONCE=3.10 srun --kill-on-bad-exit=1 bash -c "$TASK \"\$@\"" task "${extra[@]}" "" 2>&1 | tee log.txt
