#!/bin/sh
# Copies the container's own files to the folder $1, and prints the files that the runtime has mounted over.
# What the user cannot read is left out, as no job could read it either.
# Status 1 is for a deleted file that is still listed.
set -e
cut -d ' ' -f 5 /proc/self/mountinfo | while read -r point; do
    [ ! -f "$point" ] || echo "$point"
done
{ tar -c -f - --one-file-system --ignore-failed-read --exclude=".$1" -C / . || [ $? = 1 ] || : >"$1/failed"; } |
    tar -x -f - -p --no-same-owner --delay-directory-restore -C "$1/root"
[ ! -e "$1/failed" ]
