#!/bin/bash
# The job script's part in watching a run: the register of who wrote which file, and programs that did not start.
# shellcheck disable=SC2034,SC2154

# Where the user's register is out of this node's reach, the run or its sweep has one to itself.
open_register() {
    (umask 077 && mkdir -p "$run/.runpack/unfrozen") # the originals may lie in a closed folder, and set a token
    if [[ -z $1 ]] || ! mkdir -p "$1"/{open,ended} 2>/dev/null; then
        if [[ $2 == *.* ]]; then set -- "$run/../../.runpack/writers" "$2"; else set -- "$run/.runpack/writers" "$2"; fi
        mkdir -p "$1"/{open,ended}
    fi
    register=$1 register_entry=$2
    rm -f "$register/ended/$register_entry"
}

# A requeued run still needs its files.
close_register() {
    [[ -n ${register:-} && $outcome != requeued && -e $register/open/runs/$register_entry ]] || return 0
    date +%s.%N >"$register/ended/$register_entry"
}

# The agents know the host's programs by name. Only the host can tell of one that a script names by its path.
stop_if_missed() {
    local report path
    for report in "$attempt/reports/$1".*.not-started; do
        [[ -f $report && ! -L $report ]] || continue
        IFS= read -r -d '' -n 4096 path <"$report" || true
        [[ $path == /* && -f $path && -x $path ]] || continue
        say "a script could not start $(printf %q "$path"), which the host has and the run lacks"
        outcome=missed
        exit 127
    done
}

# Whether to write the loose file $1 back to $2 would lose what another run wrote. $3 is what this one started from.
is_anothers() {
    [[ -e $attempt/reports/${1##*/}.held ]] && ! cmp -s "$1" "$2" || return 1
    [[ ! -s $3 ]] || ! cmp -s -n "$(stat -c %s "$3")" "$1" "$3" # an append is added to theirs
}
