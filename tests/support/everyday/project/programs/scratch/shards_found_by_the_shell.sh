#!/bin/bash
find /srv/scratch/shards -name '*.txt' -print0 | sort -z | xargs -0 cat
