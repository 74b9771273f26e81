#!/bin/bash
# What each node needs before a container can start on it.
# shellcheck disable=SC2154,SC2317,SC2329

# Asks each task for a mount point below $1, a file if $3 is one. It is never made through a symlink.
mount_point() { printf '%s\0' "$1" "$2" "${3:-}" >>"$attempt/mount-points"; }

# Asks each task for $tmp/host/$1: a link to the folder $2, or an empty folder on a node where that cannot be used.
host_folder() { printf '%s\0' "$tmp/host/$1" '' "$2" >>"$attempt/mount-points"; }

# Of the binds that a site's set-up has asked for, drops each that lacks one of these mount points: the runtime would
# make it on the host for good, or die.
drop_site_binds_around() {
    local name bind binds source target point kept
    for name in {APPTAINER,SINGULARITY}_BIND{,PATH}; do
        [[ -n ${!name:-} ]] || continue
        IFS=, read -r -a binds <<<"${!name}"
        kept=''
        for bind in "${binds[@]}"; do
            IFS=: read -r source target _ <<<"$bind"
            target=${target:-$source}
            for point; do
                [[ $point != "${target%/}"/* || -e $source/${point#"${target%/}"/} ]] || continue 2
            done
            kept+=${kept:+,}$bind
        done
        if [[ -n $kept ]]; then export "$name=$kept"; else unset "$name"; fi
    done
}

# Makes the job's private folders and the mount points on one node. Several tasks may do so at once.
set_up_node() {
    local outer below source pass tmp=$1 points=$2
    [[ -d ${tmp%/*} ]] || mkdir -p "${tmp%/*}"
    # shellcheck disable=SC2174
    [[ -d $tmp ]] || mkdir -p -m 700 "$tmp"
    [[ -O $tmp && ! -L $tmp ]] || exit 1
    [[ -d $tmp/network ]] || mkdir -p "$tmp"/{nodes,tmp,var-tmp,host,network} || exit 1
    offer_network "$tmp/network"
    for pass in first second; do
        while IFS= read -r -d '' outer && IFS= read -r -d '' below && IFS= read -r -d '' source; do
            if [[ -z $below ]]; then
                [[ -e $outer || ! -d $source ]] || ln -sT "$source" "$outer" 2>/dev/null
                [[ -e $outer ]] || leave_empty "$outer"
            elif ! make_point "$outer" "$below" "$source" 2>/dev/null && [[ $outer == "$tmp"/host/* ]]; then
                echo "runpack: warning: $(uname -n) lacks $below in $(readlink "$outer"), so that folder is hidden" >&2
                leave_empty "$outer"
                pass=again
            fi
        done <"$points"
        [[ $pass == again ]] || break
    done
}

# It is read-only, as a write would fail on that node too. make_point opens it if it must.
leave_empty() {
    mkdir -m 555 "$1.empty" 2>/dev/null
    ln -sfT "$1.empty" "$1"
}

make_point() {
    local path=$1 rest=$2/
    [[ ! -e $1/$2 ]] || return 0
    while [[ -n $rest ]]; do
        path+=/${rest%%/*} rest=${rest#*/}
        [[ ! -L $path && $path != */.. ]] || return 0
    done
    [[ ! $1 -ef $1.empty ]] || chmod u+w "$1.empty"
    if [[ -f $3 ]]; then mkdir -p "$(dirname "$1/$2")" && : >>"$1/$2"; else mkdir -p "$1/$2"; fi
}

node_functions() { network_functions && declare -f set_up_node leave_empty make_point; }
