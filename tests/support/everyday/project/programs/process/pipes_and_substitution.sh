#!/bin/bash
paste <(cut -d, -f1 train.csv) <(cut -d, -f2 train.csv) >/dev/stdout
{ yes || echo "ended by signal $?" >&2; } | head -n 1
