#!/bin/bash
# The host's side of a launch script's stand-ins. Each container has a desk: a folder of named pipes that it may read
# and write, but not change. All that comes through them is as trustworthy as the bundle.
#
# main sets: is_own, is_trusted, the patterns srun_options and srun_variables, and the arrays that `share_desk` names.
# shellcheck disable=SC2016,SC2034,SC2154,SC2317,SC2329

# Lets other nodes do as this one, by running a file that no container can change.
share_desk() {
    {
        node_functions
        declare -f start_task enter_container open_desk serve_desk answer_call run_for_container run_srun \
            start_guest drop_mounts ask_queue is_about_own_job
        declare -p run attempt tmp job is_own is_trusted srun_options srun_variables site_srun python stand_ins \
            runtime gpu_flag container mount_sources mount_modes "${!guest_@}"
        echo 'enter_container "$@"'
    } >"$attempt/task.sh"
}

# Becomes a container, whose agent gets these arguments.
enter_container() {
    local desk=$tmp/desks/$BASHPID-$RANDOM
    set_up_node "$tmp" "$attempt/mount-points"
    [[ -e /dev/nvidiactl || -e /dev/kfd ]] || gpu_flag=''
    export RUNPACK_TMPDIR=${TMPDIR:-}
    open_desk "$desk"
    serve_desk "$desk" </dev/null &>/dev/null &
    exec {requests}<&-
    start_task "${runtime[@]}" ${gpu_flag:+"$gpu_flag"} "${container[@]/desks\/own/desks/${desk##*/}}" "$@"
}

# A script finds only those programs that it would find on the host.
open_desk() {
    local name links=("${stand_ins[@]}")
    for name in sacct sbatch salloc sbcast scancel sinfo squeue sstat nvidia-smi ssh; do
        ! command -v "$name" >/dev/null || links+=("$name")
    done
    mkdir -p "$1/bin" && mkfifo "$1/requests" "$1.idle" && ln -s "$python" "$1/python" || exit 1
    for name in "${links[@]}"; do ln -sf /runpack/agent/batch/stand-in "$1/bin/$name"; done
    exec {requests}<>"$1/requests"
    desk_owner=$BASHPID
}

# It outlasts the signals that are meant for the container, and ends when the agent says so or the container is gone.
serve_desk() {
    local name guard
    set +e
    trap - EXIT
    trap : TERM INT HUP QUIT USR1 USR2
    {
        trap '' TERM INT HUP QUIT USR1 USR2
        while kill -0 "$desk_owner"; do read -r -t 1; done <>"$1.idle" # a `sleep` would outlive this shell
        echo closed >&"$requests" # a `read` with a time limit could tear a name in two
    } &
    guard=$!
    while read -r -n 100 -u "$requests" name; [[ $name != closed ]]; do
        [[ ! $name =~ ^[0-9a-f]{16}$ || -e $1/$name ]] || answer_call "$1/$name" {requests}<&- &
    done
    kill -KILL "$guard"
}

answer_call() {
    local ask reply count=0 errors word words=() child number status
    trap : TERM INT HUP QUIT USR1 USR2
    mkdir "$1.new" && mkfifo "$1.new"/{ask,reply,in,out,err} && mv "$1.new" "$1" || return
    exec {ask}<"$1/ask" {reply}>"$1/reply"
    read -r -d '' -u "$ask" count && read -r -d '' -u "$ask" errors && [[ $count =~ ^[1-9][0-9]{0,4}$ ]] || return
    while ((${#words[@]} < count)) && IFS= read -r -d '' -u "$ask" word; do words+=("$word"); done
    (
        exec {ask}<&- {reply}>&-
        trap - INT QUIT
        [[ $errors != merged ]] || exec 2>&1
        run_for_container "${words[@]}"
    ) <"$1/in" >"$1/out" 2>"$1/err" &
    child=$!
    {
        exec {reply}>&-
        trap '' TERM INT HUP QUIT USR1 USR2
        while read -r -n 4 -u "$ask" number; do [[ ! $number =~ ^[1-9][0-9]?$ ]] || kill "-$number" "$child"; done
        kill -KILL "$child" # the stand-in was killed
    } &
    while kill -0 "$child"; do wait "$child"; done
    wait "$child"
    status=$?
    kill -KILL $!
    rm -rf "$1"
    echo "$status" >&"$reply"
}

run_for_container() {
    case $1 in
    srun) run_srun "${@:2}" ;;
    guest) start_guest "${@:2}" ;;
    runtime-version) exec "${runtime[0]}" --version ;;
    has-activate) [[ -n $is_own && $2 == /*/bin/activate && -f $2 ]] && exit 0 || exit 1 ;;
    sacct | scancel | scontrol | sinfo | squeue | sstat | nvidia-smi) [[ -z $is_trusted ]] || exec "$@" ;;
    *) exit 1 ;;
    esac
    if [[ $1 == squeue ]]; then ask_queue "${@:2}"; fi
    if [[ $1 == sinfo ]] || is_about_own_job "$@"; then exec "$@"; fi
    echo "$1: an isolated run, a reproduction and someone else's bundle may only ask about their own job" >&2
    exit 1
}

# Whichever jobs it names, the answer is about this one.
ask_queue() {
    local shown=()
    while (($#)); do
        case $1 in
        -h | --noheader | -l | --long | -[oO]?* | --[fF]ormat=*) shown+=("$1") ;;
        -[oO] | -h[oO] | --[fF]ormat) shown+=("$1" "${2:-}") && shift ;;
        -hj*) shown+=(-h) ;;
        esac
        shift || break
    done
    exec squeue "${shown[@]}" --jobs="${SLURM_JOB_ID:-}"
}

is_about_own_job() {
    local own="(${SLURM_JOB_ID:-none}|$job)" IFS=' '
    local query='( (-L|-q|-l|-[di] [A-Z0-9,]+|--list-gpus|--(query-[a-z-]+|format|id)=[[:alnum:]_.,]+|topo|-m))*'
    local show='( -[od]+| --oneliner| --details)*'
    [[ $* =~ ^scontrol$show\ show$show\ (job(id)?[\ =]$own|(nodes?|hostlist(sorted)?)(\ [][[:alnum:]_.,-]+)?)$show$ ||
        $* =~ ^scontrol\ requeue\ $own$ || $* =~ ^nvidia-smi$query$ ||
        $* =~ ^scancel(\ (-[bf]|--batch|--full|--signal=[A-Z0-9]+|-s\ [A-Z0-9]+))*\ $own(\.[0-9]+)?$ ]]
}

# After the step's name come srun's options, and the variables that srun reads.
run_srun() {
    local name=$1 word options=()
    [[ $name =~ ^[a-z][a-z0-9.]{0,200}$ ]] || exit 1
    for word in $(compgen -e); do [[ ! $word =~ ^($srun_variables)$ ]] || unset "$word"; done
    for word in "${@:2}"; do
        if [[ -z $is_own && ${word,,} =~ ^(--mpi|slurm_mpi_type)=.*pmi2 && ${site_srun[*]} != *pmi2* ]]; then
            echo "srun: error: by PMI-2, a program can have Slurm start commands outside the container." \
                "If you trust this bundle, put \`srun: --mpi=pmi2\` in the site." >&2
            exit 1
        elif [[ $word =~ ^($srun_variables)= ]]; then
            export "${word?}"
        elif [[ $word =~ ^--($srun_options)(=[^/]*)?$ || $word =~ ^--(gres|tres-[a-z-]+)= ]] ||
            [[ -n $is_trusted && $word == --?* ]]; then # a site may have added options
            options+=("$word")
        else
            echo "srun: error: ${word%%=*} can name a file or a command of the host, which this run may not" >&2
            exit 1
        fi
    done
    unset RUNPACK_NODE RUNPACK_LOCAL_TASK RUNPACK_TASK {APPTAINER,SINGULARITY}ENV_RUNPACK_TASK
    export SLURM_PMIX_TMPDIR=${SLURM_PMIX_TMPDIR:-/dev/shm} # a folder that the container sees
    exec srun "${site_srun[@]}" "${options[@]}" --export=ALL bash "$attempt/task.sh" step "$name"
}

# After a name and the image's number come four words for each bind, as agent/batch/guests.py describes them.
start_guest() {
    local name=$1 source bind binds=() guest="guest_$2[@]" words
    [[ $name =~ ^[a-z][a-z0-9.]{0,200}$ && $2 =~ ^[0-9]+$ ]] && words=("${!guest}") && ((${#words[@]})) || exit 1
    shift 2
    while (($# >= 4)); do
        # A link could lead anywhere, so only the user's own script may bind a part of a mount.
        if [[ $1 == host && -n $is_own ]]; then
            source=$2 bind=ro
        elif [[ $1 =~ ^(0|[1-9][0-9]{0,4})$ && -n ${mount_sources[$1]:-} && (-z $2 || -n $is_own) ]]; then
            source=${mount_sources[$1]}$2 bind=${mount_modes[$1]}
            [[ $bind != layer ]] || source=${mount_sources[$1]} bind=image-src=${2:-/},ro
            [[ $bind != rw || $4 != ro ]] || bind=ro
        fi
        # Without the mounts inside the run's output, a container could put a link in the place of one.
        [[ -n $is_own || (${source:-} != "$run/output" && $3/ != *@(/runpack/|//|/./|/../)*) ]] || source=''
        if [[ -z ${source:-} || $source$3$2 == *[,:\"]* || $3 != /* ]]; then
            echo "singularity: error: this run cannot bind anything to $3" >&2
            exit 255
        fi
        drop_mounts "$3"
        binds+=(--bind "$source:$3:$bind")
        source=''
        shift 4
    done
    # The last five words are the image and the agent's command.
    start_task "${runtime[@]}" ${gpu_flag:+"$gpu_flag"} "${words[@]:0:${#words[@]}-5}" "${binds[@]}" \
        "${words[@]:${#words[@]}-5}" guest "$name"
}

# Takes those at or below $1 out of `words`, since a runtime keeps the first of two mounts on one path.
drop_mounts() {
    local kept=() word
    for word in "${words[@]}"; do
        if [[ "${kept[*]: -1} $word," == @(--mount\ *,dst=|--bind\ *:)"$1"[/,:]* ]]; then
            unset 'kept[${#kept[@]}-1]'
        else
            kept+=("$word")
        fi
    done
    words=("${kept[@]}")
}
