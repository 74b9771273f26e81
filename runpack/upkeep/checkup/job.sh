#!/bin/bash
# The job of `doctor --job`. It looks at each node without the store or the runtime, and then starts a real run's script.
#
# Set above, each with the prefix doctor_: token, nodes, setup, runtime, runtime_folder, isolation, tmp, port, run,
# copies, and places, which has a name and a folder for each. The site's lines may use any other name.
# shellcheck disable=SC2016,SC2154,SC2317,SC2329

# Prints a fact for each line of $2. The token tells them from whatever else a prolog or srun prints.
fact() {
    local row
    while IFS= read -r row; do
        [[ -z $row ]] || printf '%s\t%s\t%s\t%s\n' "$doctor_token" "${doctor_node:-}" "$1" "${row:0:900}"
    done <<<"${2:-}"
}

# A file system that hangs must not keep the other answers back.
look_at_places() {
    local index name folder access
    for ((index = 0; index < ${#doctor_places[@]}; index += 2)); do
        name=${doctor_places[index]} folder=${doctor_places[index + 1]} access=none
        if [[ $(timeout -k 1 20 cat "$folder/token") == "$doctor_token" ]]; then
            access='read'
            timeout -k 1 20 touch "$folder/from-$doctor_node" && access='write'
        fi
        fact "place.$name" "$access"
        case $name.$access in store.none | runs.none | runs.read) fact blocked "$name" ;; esac
    done
}

look_at_runtime() {
    local program said file
    if ! program=$(command -v "$doctor_runtime"); then
        fact blocked runtime
        return
    fi
    fact runtime.program "$program"
    if ! said=$(timeout -k 1 60 "$program" --version 2>&1); then
        fact runtime.error "${said:-it gave no answer}"
        fact blocked runtime
        return
    fi
    fact runtime.version "${said##*$'\n'}"
    file=${SINGULARITY_CONFIG_FILE:-$(timeout -k 1 60 "$program" buildcfg | tr -d '\0' | sed -n 's/^[A-Z]*_CONF_FILE=//p')}
    [[ $said != *apptainer* ]] || file=${APPTAINER_CONFIG_FILE:-$file}
    fact runtime.file "$file"
    fact runtime.setting "$(grep -v '^\s*#' "$file")"
    [[ -z $1 ]] || start_empty_container "$program" "$1/root"
}

# It borrows the node's shell, so it needs no image from the store.
start_empty_container() {
    local name said trial=("${doctor_isolation[@]}")
    mkdir -p "$2"/{dev,etc,proc,sys,tmp}
    for name in bin lib lib64 usr; do
        if [[ -L /$name ]]; then
            cp -P "/$name" "$2"
        elif [[ -d /$name ]]; then
            mkdir "$2/$name" && trial+=("--bind=/$name")
        fi
    done
    trial+=("$2" /bin/sh -c :)
    said=$(timeout -k 1 60 "$1" --silent exec "${trial[@]}" 2>&1) ||
        timeout -k 1 60 "$1" --silent exec --userns "${trial[@]}" >/dev/null ||
        fact runtime.trial "$(tail -n 3 <<<"${said:-it gave no answer}")"
}

look_at_gpus() {
    local said query=name,driver_version,memory.total
    if command -v nvidia-smi >/dev/null; then
        # Old drivers do not know compute_cap.
        if said=$(timeout -k 1 60 nvidia-smi "--query-gpu=$query,compute_cap" --format=csv,noheader) ||
            said=$(timeout -k 1 60 nvidia-smi "--query-gpu=$query" --format=csv,noheader 2>&1); then
            fact gpu.nvidia "$said"
        else
            fact gpu.error "${said:-nvidia-smi gave no answer}"
        fi
    fi
    fact gpu.amd "$(sed -n 's/^gfx_target_version \([1-9]\)/\1/p' /sys/class/kfd/kfd/topology/nodes/*/properties)"
    fact gpu.amd_driver "$(cat /sys/module/amdgpu/version)"
}

# Bash cannot listen, but a node that refuses a connection has been reached. A firewall drops it, or has no route.
knock() {
    local address said
    for address in "$@"; do
        said=$(timeout 5 bash -c 'exec 3<>"/dev/tcp/$0/$1"' "$address" "$doctor_port" 2>&1) && return
        [[ $said != *"Connection refused"* ]] || return 0
    done
    said=${said%%$'\n'*}
    said=${said##*: }
    fact unreached "$1 (${said:-no answer})"
}

# The arguments are the name and the address of each node.
look_at_node() {
    local name folder=''
    export LC_ALL=C SINGULARITY_OCI=false SINGULARITY_NO_OCI=true
    doctor_node=${SLURMD_NODENAME:-$HOSTNAME}
    fact host "$(uname -n)"
    fact system "$(sed -n 's/^PRETTY_NAME=//p' /etc/os-release | tr -d '"'), Linux $(uname -rm), bash ${BASH_VERSION%%(*}"
    for name in base64 find tar timeout; do command -v "$name" >/dev/null || fact lacks "$name"; done
    fact fabric "$(ls /sys/class/infiniband; ls /sys/class/cxi)"
    fact user_namespaces "$(cat /proc/sys/user/max_user_namespaces)"
    [[ -r /dev/fuse && -w /dev/fuse ]] && fact fuse open
    fact tmp "$doctor_tmp"
    if mkdir -p "$doctor_tmp" && folder=$(mktemp -d "$doctor_tmp/runpack-doctor-XXXXXX"); then
        fact tmp.free "$(stat -f -c '%a %S' "$folder")"
    else
        fact blocked tmp
    fi
    look_at_places
    look_at_runtime "$folder"
    [[ -z $folder ]] || rm -rf "$folder"
    look_at_gpus
    for ((; $# > 1; )); do
        [[ $1 == "$doctor_node" ]] || knock "$1" "$2"
        shift 2
    done
    fact finished yes
}

look_at_nodes() {
    local name about said peers=()
    [[ -z $doctor_runtime_folder ]] || PATH=$PATH:$doctor_runtime_folder
    for name in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
        about=$(timeout 20 scontrol --oneliner show node "$name")
        [[ $about =~ \ Gres=([^ ]+) ]] && doctor_node=$name fact gres "${BASH_REMATCH[1]}"
        [[ $about =~ \ NodeAddr=([^ ]+) ]] && peers+=("$name" "${BASH_REMATCH[1]}") || peers+=("$name" "$name")
    done
    said=$(
        timeout -k 5 300 srun --overlap --export=ALL --nodes="$doctor_nodes" --ntasks="$doctor_nodes" --ntasks-per-node=1 \
            bash -c "$(
                declare -p doctor_{token,places,runtime,isolation,tmp,port}
                declare -f fact look_at_{places,runtime,gpus,node} start_empty_container knock
            )"'; look_at_node "$@" 2>/dev/null' runpack-doctor "${peers[@]}" 2>&1
    ) || {
        fact srun.error "status $?"$'\n'"$(grep -aE '^(srun|slurmstepd)' <<<"$said" | tail -n 4)"
        fact blocked srun
        [[ $said == *"$doctor_token"* ]] || said=$(look_at_node "${peers[@]}")
    }
    printf '%s\n' "$said"
}

# What the site's lines print may hold any secret, so only the name of a command that fails is kept.
after_setup() {
    local name
    for name in $(compgen -e); do
        case $name in APPTAINERENV_* | SINGULARITYENV_* | APPTAINER_BIND* | SINGULARITY_BIND*) unset "$name" ;; esac
    done
    exec {doctor_facts}>&1 >/dev/null
    doctor_command=''
    trap 'doctor_command=${doctor_command:-${BASH_COMMAND%%[!A-Za-z0-9_./-]*}}' ERR
    trap 'fact setup.failed "$? $doctor_command" >&"$doctor_facts"' EXIT
    set -e
    eval "$1" {doctor_facts}>&-
    set +eux +o pipefail
    doctor_command=doctor_tmp
    eval "doctor_tmp=$doctor_tmp"
    trap - EXIT ERR
    unset IFS
    fact setup.done yes >&"$doctor_facts"
    look_at_nodes >&"$doctor_facts"
}

# To each folder that this node can write, and succeeds if there is one.
post() {
    local index status=1
    for ((index = 1; index < ${#doctor_places[@]}; index += 2)); do
        timeout -k 1 20 bash -c 'cat >"$0/.$1" && mv "$0/.$1" "$0/$1"' "${doctor_places[index]}" "$1" <<<"$2" && status=0
    done
    return "$status"
}

# With no folder in common, runpack fetches the facts with srun, and then cancels the job.
hold_out() {
    local tries file=/tmp/runpack-doctor-$doctor_token-$SLURMD_NODENAME
    trap 'rm -f "/tmp/runpack-doctor-$doctor_token"-*' EXIT
    trap exit TERM
    (umask 077 && set -C && printf '%s\n' "$1" >"$file.part" && mv "$file.part" "$file")
    for ((tries = 0; tries < 120; tries++)); do sleep 1; done
}

start_run() {
    local child
    cd "$doctor_run" || return
    bash job.sh >>logs/job.log 2>&1 &
    child=$!
    trap 'kill "$child"' TERM
    while kill -0 "$child"; do wait "$child"; done
    cd /
}

remove_copies() (
    eval "$doctor_setup" >/dev/null
    eval "doctor_copies=$doctor_copies" &&
        timeout 60 srun --overlap --nodes="$doctor_nodes" --ntasks="$doctor_nodes" --ntasks-per-node=1 \
            bash -c 'chmod -R u+w "$0"; rm -rf "$0"' "$doctor_copies"
)

main() {
    local facts name more status
    exec </dev/null 2>/dev/null
    facts=$(for name in CLUSTER_NAME JOB_{NODELIST,PARTITION,ACCOUNT}; do
        more=SLURM_$name
        fact "$more" "${!more:-}"
    done)
    post started "$facts"
    more=$(after_setup "$doctor_setup")
    status=$?
    if [[ $more != *$'\tsetup.done\t'* ]]; then # the site's lines may have taken the trap away
        more+=$'\n'$(fact setup.failed "$status "; fact blocked setup; doctor_tmp=/tmp; after_setup '')
    fi
    facts+=$'\n'$more
    if ! post facts "$facts"; then
        hold_out "$facts"
    elif [[ -n $doctor_run && $facts != *$'\tblocked\t'* ]]; then
        start_run
        [[ -z $doctor_copies ]] || remove_copies
    fi
    post ended "$facts"
    exit 0
}

main
