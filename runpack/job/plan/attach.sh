#!/bin/bash
# Leaves the script by which `runpack attach` starts another container with this job's mounts. No container sees it.
# shellcheck disable=SC2016,SC2154

# The arguments start the runtime. Of what the site's set-up lines did, the variables that lead to it are kept.
offer_attach() {
    local name runtime=("$@") file=$run/.runpack/attach-${attempt##*-}.sh
    (
        umask 077
        {
            for name in PATH LD_LIBRARY_PATH RUNPACK_JOB_ID {APPTAINER,SINGULARITY}_{BIND,BINDPATH,CONTAINLIBS}; do
                [[ -z ${!name:-} ]] || printf 'export %s=%q\n' "$name" "${!name}"
            done
            node_functions
            declare -f start_task visit
            declare -p attempt tmp runtime container
            echo 'visit "$@"'
        } >"$file.partial" && mv "$file.partial" "$file"
    ) 2>/dev/null || true
}

# Gets the node's number, the step and the command.
visit() {
    set_up_node "$tmp" "$attempt/mount-points"
    [[ ${container[*]} != *desks/own* ]] || mkdir -p "$tmp/desks/own" # of a launch script; nobody serves this one
    RUNPACK_NODE=$1 RUNPACK_LOCAL_TASK=0 start_task "${runtime[@]}" "${container[@]}" attach "$2" "$3"
}
