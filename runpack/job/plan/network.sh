#!/bin/bash
# Notes a node's network settings for its containers, and copies its plug-ins with all that they link. Only the agent can
# tell which of those the image lacks. The RUNPACK_NETWORK_* variables come from job/plan/network.py.
# shellcheck disable=SC2317,SC2329

# Fills the folder $1, which containers may only read. Of the tasks that start together, one does it.
offer_network() {
    local task=$BASHPID
    [[ -d $1 ]] || mkdir -p "$1" || exit 1
    [[ -n ${RUNPACK_NETWORK_NAMES:-} && ! -e $1/complete ]] || return 0
    if ln -s "$task" "$1/maker" 2>/dev/null; then
        (cd "$1" && note_network) </dev/null || true
        : >"$1/complete"
    fi
    while [[ ! -e $1/complete ]] && kill -0 "$(readlink "$1/maker")" 2>/dev/null; do sleep 0.05; done
}

note_network() {
    local name row file settings=() folders=() search_path=${LD_LIBRARY_PATH:-} cached
    local -A values=() copies=() offered=()
    for file in /etc/nccl.conf "${NCCL_CONF_FILE:-${HOME:-}/.nccl.conf}"; do
        [[ -f $file && -r $file ]] || continue
        while IFS= read -r row || [[ -n $row ]]; do note_setting "${row%$'\r'}"; done <"$file"
    done >conf
    for name in $(compgen -e) "${!SINGULARITYENV_@}" "${!APPTAINERENV_@}"; do
        note_setting "${name#*[YR]ENV_}=${!name:-}"
    done >variables

    [[ -z $RUNPACK_NETWORK_CHOSEN ]] || mapfile -t settings <<<"$RUNPACK_NETWORK_CHOSEN"
    for row in "${settings[@]}"; do [[ $row != LD_LIBRARY_PATH=* ]] || search_path=${row#*=}:$search_path; done
    for name in "${!values[@]}"; do settings+=("$name=${values[$name]}"); done
    IFS=: read -r -a folders <<<"$search_path"
    cached=$(PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null) || true
    offer_plugins >libraries 3>files
}

note_setting() {
    local name=${1%%=*} secret
    [[ $1 == *=* && $name =~ ^($RUNPACK_NETWORK_NAMES)$ && ! $name =~ ^($RUNPACK_NETWORK_OTHERS)$ ]] || return 0
    secret=RUNPACK_SECRET_$name
    [[ -z ${!secret:-} && $1 != *://*@* && $name != NCCL_CONF_FILE ]] || return 0
    values[$name]=${1#*=}
    printf '%s\0' "$name" "${1#*=}"
}

# Of two plug-ins with one name the first counts, so those that a variable names come first.
offer_plugins() {
    local row part parts file
    for row in "${settings[@]}"; do
        if [[ $row == FI_PROVIDER_PATH=* ]]; then
            IFS=: read -r -a parts <<<"${row#*=}"
            for part in "${parts[@]}"; do for file in "${part%/}"/*-fi.so; do offer_plugin "$file"; done; done
        elif [[ $row =~ ^[NR]CCL_[A-Z]+_PLUGIN= && -n $RUNPACK_NETWORK_GPUS ]]; then
            IFS=, read -r -a parts <<<"${row#*=}"
            for part in "${parts[@]}"; do
                if [[ $part == */* ]]; then offer_plugin "$part"; else offer_by_name "$part"; fi
            done
        elif [[ $row =~ ^NCCL_(TOPO|GRAPH)_FILE=(/.*) && -n $RUNPACK_NETWORK_FILES && -f ${BASH_REMATCH[2]} ]]; then
            copy_once "${row#*=}" && printf '%s\0' "${row#*=}" "${copies[${row#*=}]}" >&3
        fi
    done
    [[ -z $RUNPACK_NETWORK_GPUS ]] || offer_by_name 'lib[nr]ccl-*.so'
}

# Looks for a pattern where the linker would.
offer_by_name() {
    local folder file IFS=$'\n'
    for folder in "${folders[@]}"; do
        # shellcheck disable=SC2231
        [[ $folder != /* ]] || for file in "${folder%/}"/$1; do offer_plugin "$file"; done
    done
    while read -r file; do offer_plugin "${file##* => }"; done < <(grep -e "^[[:space:]]*${1//\*/[^ ]*} " <<<"$cached")
}

# Prints four words for it and for each library that it links, as agent/network/plugins.py reads them.
offer_plugin() {
    local own=${2:-}${1##*/} linked name path file
    [[ $1 == /*.so* && -f $1 && -z ${offered[$own]:-} ]] || return 0
    linked=$(LD_LIBRARY_PATH=$search_path ldd "$1" 2>/dev/null) && copy_once "$1" || return 0
    offered[$own]=yes
    printf '%s\0' "$1" "$own" "$1" "${copies[$1]}"
    while IFS=' ' read -r name file path; do
        name=${name#$'\t'} path=${path% (0x*}
        # The C library is always the image's, and the GPU driver comes with the runtime.
        [[ $file == '=>' && $name != */* && ! $name =~ ^lib(c|m|dl|rt|pthread|util|resolv|cuda|nvidia-.*)\.so ]] || continue
        if [[ $path == /* ]] && copy_once "$path"; then
            printf '%s\0' "$1" "$name" "$path" "${copies[$path]}"
            offer_modules "$path"
        else
            printf '%s\0' "$1" "$name" '' ''
        fi
    done <<<"$linked"
}

# What libfabric and UCX open as they run, which ldd cannot show.
offer_modules() {
    local file
    [[ -z ${offered[$1]:-} ]] || return 0
    offered[$1]=yes
    case ${1##*/} in
    libfabric.so*)
        for file in "${1%/*}"/libfabric/*-fi.so; do offer_plugin "$file"; done
        for file in libcxi.so.1 libgdrapi.so; do offer_by_name "$file"; done
        ;;
    libucs.so*) for file in "${1%/*}"/ucx/*.so.[0-9]; do offer_plugin "$file" ucx/; done ;;
    esac
}

copy_once() {
    local copy=${#copies[@]}-${1##*/}
    [[ -z ${copies[$1]:-} ]] || return 0
    cp -L "$1" "$copy" && copies[$1]=$copy
}

# For a launch script whose --export leaves out the submitting shell.
forget_network() {
    local name
    for name in $(compgen -e); do [[ ! $name =~ ^($RUNPACK_NETWORK_NAMES)$ ]] || unset "$name"; done
}

network_functions() {
    declare -f offer_network note_network note_setting offer_plugins offer_by_name offer_plugin offer_modules copy_once
}
