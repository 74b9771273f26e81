#!/bin/bash
# Some of Slurm's process trackers signal every process of a job. This keeps the runtime's helpers alive.
# shellcheck disable=SC2016,SC2154,SC2317,SC2329

# Has the Apptainer $1 start its FUSE programs with signals ignored, or the image would vanish under a program that saves.
# It resets the signals that it inherits, so that takes wrappers. A setuid installation reads no settings but its own.
shield_helpers() {
    local facts helpers=$run/.runpack/helpers-${attempt##*-} libexec settings places search name found
    [[ -n ${SLURM_JOB_ID:-} && ! -e $helpers && $tmp != *[,:\$]* ]] || return 0
    facts=$("$1" buildcfg 2>/dev/null | tr -d '\0') && [[ $facts == *APPTAINER_SUID_INSTALL=0* ]] || return 0
    libexec=$(sed -n 's/^LIBEXECDIR=//p' <<<"$facts")/apptainer/bin
    settings=${APPTAINER_CONFIG_FILE:-${SINGULARITY_CONFIG_FILE:-$(sed -n 's/^APPTAINER_CONF_FILE=//p' <<<"$facts")}}
    places=$(sed -En '/^\s*binary path\s*=\s*\S/ { s/^[^=]*=\s*|\s*$//gp; q }' "$settings" 2>/dev/null) || return 0
    : "${places:=\$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin}"
    # Apptainer's own folder comes where $PATH does, or else before everything.
    [[ $places == *'$PATH:'* ]] || places=$libexec:$places:'$PATH:'
    search=${places%%'$PATH:'*}$libexec:$PATH:${places#*'$PATH:'}
    mkdir -p "$helpers/bin"
    for name in squashfuse_ll squashfuse fuse-overlayfs; do
        found=$(PATH=$search type -P "$name") || continue
        printf '%s\n' '#!/bin/sh' "trap '' HUP INT QUIT USR1 USR2 ALRM TERM XCPU" \
            "exec '${found//\'/\'\\\'\'}' \"\$@\"" >"$helpers/bin/$name"
        chmod 700 "$helpers/bin/$name"
        [[ -x $helpers/bin/$name ]] || return 0 # as on a file system with noexec
    done
    before_each_task use_helpers -- use_helpers "$helpers/bin" "$tmp" "$places" "$settings"
}

# In each task: the node's own settings stay as they are, behind a line that puts the wrappers first.
use_helpers() {
    local own=$2/helpers-$BASHPID
    [[ -r $4 ]] && ln -sfT "$1" "$own" && printf '%s\n' "binary path = $own:$3" "$(<"$4")" >"$own.conf" || return 0
    export APPTAINER_CONFIG_FILE=$own.conf
    unset SINGULARITY_CONFIG_FILE
}
