#!/bin/bash
printf 'loss 3\nloss 4\n' | awk '{ sum += $2 } END { print sum / NR }'
