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
