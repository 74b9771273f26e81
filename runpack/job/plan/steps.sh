#!/bin/bash
# Which steps an attempt runs. The agents report what each leaves in temporary folders, which no later attempt has.
# shellcheck disable=SC2034,SC2154

# A finished step runs again only if it left files there, and a later step is still to come.
is_due() {
    local step is_later='' left
    [[ -e $run/.runpack/finished/$1 ]] || return 0
    for left in "$run/.runpack/staged/$1".node*.{private,shm} ''; do [[ ! -e $left ]] || break; done
    [[ -n $left ]] || return 1
    for step in "${steps[@]}"; do
        if [[ -n $is_later && ! -e $run/.runpack/finished/$step ]]; then
            say "step $1 runs again, since what it left in a temporary folder is gone"
            return 0
        fi
        [[ $step != "$1" ]] || is_later=yes
    done
    return 1
}

# The next step's agents make the empty files and folders that this one had left.
skip_step() {
    local report node
    say "step $1 has finished before"
    for report in "$run/.runpack/staged/$1".node*.empty; do
        node=${report%.*}
        [[ ! -f $report ]] || cp -P --remove-destination "$report" "$attempt/${node##*.}.empty"
    done
}

finish_step() {
    local report node step
    for report in "$attempt/reports/$1".node*.{cleared,private,shm,empty}; do
        [[ -f $report ]] || continue
        node=${report%.*} && node=${node##*.}
        rm -f "$attempt/$node.empty"
        mv "$report" "$run/.runpack/staged"
        [[ $report == *.cleared ]] || continue
        for step in "${steps[@]}"; do # what they left has been used up
            rm -f "$run/.runpack/staged/$step.$node.private"
            [[ $step != "$1" ]] || break
        done
    done
    [[ -e $run/.runpack/finished/$1 ]] || has_finished_a_step=yes
    touch "$run/.runpack/finished/$1"
}
