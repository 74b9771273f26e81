#!/bin/bash
# Runs one point of a sweep. With arguments, the array has fewer tasks than points, and they take turns.
# shellcheck disable=SC1091,SC2154

if (($# > 0)); then begin_turn "$@"; fi
point=$run/points/$index
mkdir -p "$point/logs"
exec >>"$point/logs/job.log" 2>&1
(($# > 0)) || exec bash "$point/job.sh"
set --
source "$point/job.sh"
