#!/bin/bash
stat -c '%U %G %a %Y' /srv/scratch/group.txt
