#!/bin/bash
# Runs a launch script in the frozen container, as a child of this shell, so that it takes no step of the job.
# shellcheck disable=SC2034,SC2064,SC2154

# What Slurm and the site have set for this job, before the site's set-up lines add what only the runtime needs.
note_job_variables() {
    local name inherited
    [[ -e $run/$1/shell-variables ]] || return 0
    inherited=$(<"$run/$1/inherited")
    (
        umask 077
        cp "$run/$1/shell-variables" "$attempt"
        for name in $(compgen -e); do
            [[ ($inherited == *" $name "* && $name != HOSTNAME) || $name =~ ^(RUNPACK_|SLURM|_$|SHLVL$|(OLD)?PWD$) ]] ||
                printf '%s\0' "$name=${!name}"
        done >"$attempt/job-variables"
    )
}

# Scripts name their folders, ports and seeds after the job, so a resumed or repeated run has the first job's ids.
note_job_ids() {
    local file=$run/.runpack/job-ids
    [[ -s $file ]] || echo "$RUNPACK_JOB_ID ${SLURM_ARRAY_JOB_ID:-}" >"$file"
    export RUNPACK_FIRST_IDS RUNPACK_ATTEMPT=${attempt##*-}
    RUNPACK_FIRST_IDS=$(<"$file")
}

# Opens the user's own copy of a stream: $1 is the variable for its name, $2 the file, and $3 `append` or `truncate`.
open_copy() {
    mkdir -p "$(dirname "$2")" && if [[ $3 == append ]]; then : >>"$2"; else : >"$2"; fi || exit 1
    export "$1=$2"
}

copy_log() {
    trap '' TERM INT HUP QUIT USR1 USR2
    if [[ -z $1 ]]; then relay_log main; else { tee -a "$1" 2>/dev/null || note_loss; } | relay_log main; fi
}

run_script() {
    local status=0 name out err relays
    [[ ! -e $attempt/signals/stop && -z $terminated ]] || exit 143
    : >"$attempt/main.started"
    record step main
    RUNPACK_SECRETS=${!RUNPACK_SECRET_*}
    export RUNPACK_SECRETS=${RUNPACK_SECRETS//RUNPACK_SECRET_/}
    note_job_ids
    share_desk
    exec {out}> >(copy_log "${RUNPACK_STDOUT:-}")
    relays=($!) err=$out
    if [[ ${RUNPACK_STDERR:-} != "${RUNPACK_STDOUT:-}" ]]; then
        exec {err}> >(exec {out}>&- && copy_log "$RUNPACK_STDERR")
        relays+=($!)
    fi
    (
        exec <&"$runpack_input" {runpack_input}<&- >&"$out" 2>&"$err" {out}>&- {err}>&-
        RUNPACK_NODE=0 RUNPACK_LOCAL_TASK=0 exec bash "$attempt/task.sh" script main
    ) &
    running_step=$!
    exec {out}>&- {err}>&-
    for name in HUP INT QUIT USR1 USR2 ALRM TERM URG XCPU; do trap "signal_script $name" "$name"; done
    [[ -z ${runpack_early_signal:-} ]] || signal_script "$runpack_early_signal"
    while kill -0 "$running_step" 2>/dev/null; do wait "$running_step" || true; done
    wait "$running_step" || status=$?
    running_step=''
    for name in "${relays[@]}"; do await_writer "$name"; done
    rm -f "$attempt/reports"/*.request
    end_script "$status"
}

# TERM may be the script's own --signal, which only Slurm can tell from the end of the job.
signal_script() {
    if [[ ! $1 =~ TERM|INT|HUP && ! -e $attempt/reports/running ]]; then # under sbatch, its traps would be set by now
        while [[ ! -e $attempt/reports/running ]] && kill -0 "$running_step" 2>/dev/null; do sleep 0.1; done
        sleep 2
    fi
    [[ -z $running_step ]] || kill -s "$1" "$running_step" 2>/dev/null || true
    if [[ $1 =~ TERM|INT|HUP && -z $terminated ]] && { ! can_requeue || [[ -n $(why_ended) ]]; }; then on_terminate; fi
}

# A script that was ended or requeued has not completed, even if its trap exits with 0.
end_script() {
    local ending=${terminated:-$(why_ended)}
    if [[ -n $ending && ($ending != unknown || -n $terminated) ]]; then
        [[ -z ${RUNPACK_STDERR:-} ]] || grep -a '\*\*\* JOB ' "$run/logs/job.log" | tail -n 1 >>"$RUNPACK_STDERR" || true
        outcome=$ending
        exit 143
    fi
    stop_if_purged
    stop_if_missed main
    (($1 == 0)) || exit "$1"
    has_lost_nothing || exit 1
    finish_step main
}
