#!/bin/bash
# Runs one point of a sweep. The argument is the number of this array's first point.
# shellcheck disable=SC2154

point=$run/points/$((${1:-0} + index))
mkdir -p "$point/logs"
exec bash "$point/job.sh" >>"$point/logs/job.log" 2>&1
