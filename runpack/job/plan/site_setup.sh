#!/bin/bash
# Runs a site's `setup` lines in the job's own shell, and keeps the job's variables and traps from them.
# shellcheck disable=SC2016,SC2034,SC2064,SC2154,SC2317,SC2329

# The site's lines run in this shell, and may have a `tmp` or `nodes` of their own.
# A trap that fires among them takes runpack's values as local ones, since those lines go on after it.
begin_site_setup() {
    local name
    for name in run store nodes requeue_limit warning_seconds stall_seconds attempt job tmp outcome; do
        runpack_variables+="$name=$(printf %q "${!name}") "
    done
    trap() { builtin trap "$@" && { [[ $BASHPID != "$$" ]] || take_traps_back; }; }
    begin_masking # no agent does it for those lines, and `env` is a common one
}

end_site_setup() {
    end_masking
    leave_site_setup
    set -e
}

leave_site_setup() {
    unset -f trap
    # shellcheck disable=SC2046
    [[ -z ${runpack_site_exit:-} ]] || runpack_site_variables=$(declare -p $(compgen -v | grep '^[a-z]') 2>/dev/null || true)
    eval "$runpack_variables"
    runpack_variables=''
}

# The job needs its own traps to save and to record its end. What the site wants done on exit is done then too.
take_traps_back() {
    eval "set -- $(builtin trap -p EXIT)"
    [[ ${3:-} == 'end_job $?' ]] || runpack_site_exit=${3:-}
    set_traps
}

# With the site's own variables, since `rm -r $tmp` must not mean the job's.
run_site_exit() (
    begin_masking
    eval "$runpack_site_variables"
    (eval "$runpack_site_exit")
    end_masking
)
