#!/bin/bash
paste <(cut -d, -f1 train.csv) <(cut -d, -f2 train.csv) >/dev/stdout
yes | head -n 1 || echo "ended by signal ${PIPESTATUS[0]}" >&2
