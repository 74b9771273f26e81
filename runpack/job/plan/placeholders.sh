#!/bin/bash
# Mount points that the host lacks, such as that of a deleted checkout. They exist only while some job needs them.
# To remove one would take the mount from every job that uses it, so each job enters itself in a register.
# shellcheck disable=SC2154

# Makes the mount point $1, as a file if $2 is one, and the folders above it.
hold_point() {
    local rest=${1#/}/ path='' entry
    while [[ -n $rest ]]; do
        path=$path/${rest%%/*} rest=${rest#*/}
        entry=$placeholders$path/.held
        [[ ! -L $path ]] || return 0
        [[ ! -e $path || -d $entry ]] || continue
        printf '%s\0' "$path" "$entry/$RUNPACK_JOB_ID.$$" >>"$attempt/held"
        { mkdir -p "$entry" && echo "$run" >"$entry/$RUNPACK_JOB_ID.$$"; } 2>/dev/null || true
        if [[ -z $rest && -f ${2:-} ]]; then : 2>/dev/null >>"$path"; else mkdir -p "$path" 2>/dev/null; fi || return 0
    done
}

# Removes those that are still empty, and that no other job holds.
release_points() {
    local path hold index held=()
    [[ -e $attempt/held ]] || return 0
    while IFS= read -r -d '' path; do held+=("$path"); done <"$attempt/held"
    for ((index = ${#held[@]} - 2; index >= 0; index -= 2)); do
        path=${held[index]} hold=${held[index + 1]}
        rm -f "$hold"
        rmdir "${hold%/*}" 2>/dev/null || [[ ! -e ${hold%/*} ]] || continue
        if [[ -f $path && ! -s $path ]]; then rm -f "$path"; else rmdir "$path" 2>/dev/null || true; fi
        rmdir "${hold%/*/*}" 2>/dev/null || true
    done
    rm -f "$attempt/held"
}
