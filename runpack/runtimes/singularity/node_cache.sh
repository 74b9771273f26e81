#!/bin/bash
# Layers that recur on a node are unpacked on its own disk, from which a program imports much faster than through FUSE.
# Where anything is in the way, a task mounts the layer as usual. docs/design/storage.md has the layout.
# shellcheck disable=SC2034,SC2154,SC2317,SC2329

# Gets `named` if the site has chosen the folder `node_cache`, the most kB to keep, and unsquashfs.
offer_node_cache() {
    [[ -z ${has_node_cache:-} ]] || return 0 # a launch script's own images ask too
    has_node_cache=yes
    before_each_task use_node_cache can_cache_in take_turn has_mount_points choose_copies is_today is_whole is_wanted \
        hold_copy unpack_layer seal_copy list_copy make_room remove_copy -- \
        use_node_cache "$tmp" "$attempt/signals/stop" "$node_cache" "$@"
}

# In `command`, puts copies in the place of layers. RUNPACK_COPIES gets the descriptors that lock them.
use_node_cache() {
    local tmp=$1 stop=$2 cache=$3/runpack-unpacked-$UID most=$5 unsquashfs=$6 boot now today index turn copy mounted
    local mount='^(type=bind,src=)?(/.*/([0-9a-f]{64}))((,dst=|:)([^,:]*)[,:])image-src=/,ro$'
    local -A blobs=() copies=() # by sha256
    [[ -z ${RUNPACK_IS_SHELL:-} ]] || return 0 # no watcher would sort its listings or guard its copies
    for index in "${!command[@]}"; do
        [[ ! ${command[index]} =~ $mount ]] || blobs[${BASH_REMATCH[3]}]=${BASH_REMATCH[2]}
    done
    ((${#blobs[@]})) || return 0
    if ! can_cache_in "$3" "$4" 2>/dev/null; then
        if [[ $4 == named ]] && mkdir "$tmp/told-of-cache" 2>/dev/null; then
            echo "runpack: warning: $(uname -n) goes without node_cache, which takes a folder of yours on a local disk" \
                "with no noexec: $3" >&2
        fi
        return 0
    fi
    read -r boot </proc/sys/kernel/random/boot_id && exec {turn}<"$cache" || return 0
    printf -v now '%(%s)T' -1
    today=$((now / 86400))
    take_turn && choose_copies
    exec {turn}<&-
    for index in "${!command[@]}"; do
        [[ ${command[index]} =~ $mount && -n ${copies[${BASH_REMATCH[3]}]:-} ]] || continue
        copy=$cache/${BASH_REMATCH[3]}.copy/files
        mounted=${BASH_REMATCH[1]}$copy${BASH_REMATCH[4]}ro
        if has_mount_points "$copy" "${BASH_REMATCH[6]}"; then command[index]=$mounted; fi
    done
    export RUNPACK_COPIES=${copies[*]}
}

# Many small files would be slow on a network, and in memory they would count against the job. Unless the site has named
# the folder, they go neither under a quota, where results need the room, nor off the home's disk, which is not purged.
can_cache_in() {
    local kind options disks
    [[ $1 == /* && $1 != *[,:\"$'\n']* ]] && { [[ -d $1 ]] || mkdir -p "$1"; } || return 1
    read -r kind options < <(findmnt --noheadings --first-only --direction backward --output FSTYPE,OPTIONS --target "$1")
    [[ $kind =~ ^(ext[34]|xfs|btrfs|zfs)$ && ,$options, != *,noexec,* ]] || return 1
    if [[ $2 != named ]]; then
        mapfile -t disks < <(stat -L -c %d "$1" ~)
        [[ ${options/noquota/} != *quota* && ${disks[0]} == "${disks[1]:-}" ]] || return 1
    fi
    [[ -d $cache ]] || mkdir -m 700 "$cache"
    [[ -d $cache && -O $cache && ! -L $cache ]] || return 1
    [[ $(stat -c %a "$cache") == *700 ]] || { chmod 700 "$cache" && rm -f "$cache"/*.copy/seal; } # others were let in
}

take_turn() {
    local tries
    for ((tries = 0; tries < 120; tries++)); do
        if flock -w 1 "$turn" 2>/dev/null; then return 0; fi
        [[ ! -e $stop ]] || break
    done
    return 1
}

# Whether the copy $1 has the point of each mount below $2. The runtime would make one there, for all jobs to see.
has_mount_points() {
    local word binds
    IFS=, read -r -a binds <<<"${APPTAINER_BIND:-},${APPTAINER_BINDPATH:-},${SINGULARITY_BIND:-},${SINGULARITY_BINDPATH:-}"
    for word in "${command[@]}" "${binds[@]/#/:}"; do
        [[ ! $word =~ (dst=|:)"$2"/([^,:]*) || -e $1/${BASH_REMATCH[2]} ]] || return 1
    done
}

# One task of the node is in here at a time.
choose_copies() {
    local layer began=$SECONDS
    local -A checks=()
    for layer in "${!blobs[@]}"; do
        [[ -e $cache/$layer.copy ]] || continue
        is_whole "$layer" &
        checks[$layer]=$!
    done
    for layer in "${!checks[@]}"; do
        wait "${checks[$layer]}" && hold_copy "$layer"
    done
    for layer in "${!blobs[@]}"; do
        if [[ -n ${copies[$layer]:-} ]]; then
            is_today "$cache/$layer.copy/sealed-on" || seal_copy "$cache/$layer.copy"
        elif is_wanted "$layer" && ((SECONDS - began < 30)) && [[ ! -e $stop ]] && unpack_layer "$layer"; then
            hold_copy "$layer"
        fi
        echo "$RUNPACK_JOB_ID" >"$cache/$layer.used"
        [[ -z ${copies[$layer]:-} ]] || echo >"$tmp/checked-$layer"
    done
    is_today "$cache/tidied-on" || { make_room 0 && echo "$today" >"$cache/tidied-on"; }
} 3>&2 2>/dev/null

hold_copy() { local lock && exec {lock}<"$cache/$1.copy" && flock --shared "$lock" && copies[$1]=$lock; }

is_today() { local day && read -r day <"$1" && [[ $day == "$today" ]]; }

# A job looks at each file once on a node, and again before it renews the seal.
is_whole() {
    local copy=$cache/$1.copy
    [[ -e $copy/folders && -e $copy/seal ]] || return 1
    if [[ $tmp/checked-$1 -nt $copy/seal ]] && is_today "$copy/sealed-on"; then return 0; fi
    list_copy "$copy" | cmp -s - "$copy/seal"
}

# Any change moves a ctime. After a crash, a file may have its times and lack its content.
list_copy() { echo "$boot" && find "$1/files" -printf '%C@\n'; }

# To a cleaner of old files, the copy then looks as new as it can. Running jobs go by the ctimes of its `folders`.
seal_copy() {
    find "$1" \( ! -type d -o -empty \) -exec touch -a -h {} + && list_copy "$1" >"$1/seal" &&
        echo "$today" >"$1/sealed-on"
}

# Only by its second job, since a one-off would not gain, nor would any job where the folder does not outlive it.
is_wanted() {
    local job
    read -r job <"$cache/$1.used" && [[ $job != "$RUNPACK_JOB_ID" ]] && ! is_today "$cache/$1.tried-on"
}

unpack_layer() {
    local copy=$cache/$1.copy blob=${blobs[$1]} size digest sum
    remove_copy "$1" || return 1
    echo "$today" >"$cache/$1.tried-on"
    size=$("$unsquashfs" -lls "$blob" | awk '{ kb += 4 * int($3 / 4096) + 4 } END { print kb }')
    [[ -n $size ]] && make_room "$size" && mkdir "$copy" && echo "$size" >"$copy/size" || return 1
    exec {digest}< <(sha256sum <"$blob")
    # The folders become writable, or nothing could remove them.
    (umask 0 && timeout --foreground 60 "$unsquashfs" -quiet -no-progress -no-xattrs -processors 4 \
        -data-queue 32 -frag-queue 8 -dest "$copy/files" "$blob" >/dev/null) &&
        find "$copy/files" -type d ! -perm -700 -exec chmod u+rwx {} \; -o ! -type l ! -perm -400 -exec chmod u+r {} \; &&
        find "$copy/files" -type d ! -empty -printf '%P\0' >"$copy/folders" || size=''
    read -r -u "$digest" sum _
    exec {digest}<&-
    if [[ -n $sum && $sum != "$1" ]]; then
        rm -rf "$copy" "$cache/$1.tried-on"
        echo "runpack: $blob is damaged. Mend it with: runpack verify BUNDLE" >&3
        exit 1
    fi
    [[ -n $size && -n $sum ]] && seal_copy "$copy" && rm "$cache/$1.tried-on" && return
    remove_copy "$1"
    return 1
}

# Frees $1 kB within the bound: `most`, or a fifth of the disk's free room if that is less. What lay unused longest goes
# first, and in any case after two weeks.
make_room() {
    local name layer size held=0 free used
    local -A sizes=()
    for name in "$cache"/*.copy; do
        layer=${name##*/} layer=${layer%.copy}
        [[ -e $name/seal && -e $cache/$layer.used ]] || remove_copy "$layer"
        read -r size <"$name/size" && sizes[$layer]=$size held=$((held + size))
    done
    free=$(($(stat -f -c '%a * %S / 1024' "$cache") + held))
    free=$((free / 5 < most ? free / 5 : most))
    (($1 <= free)) || return 1
    while read -r used name; do
        layer=${name%.used}
        if ((now - ${used%.*} > 14 * 86400 || (held + $1 > free && ${sizes[$layer]:-0}))) && remove_copy "$layer"; then
            rm -f "$cache/$layer".{used,tried-on}
            held=$((held - ${sizes[$layer]:-0}))
        fi
    done < <(find "$cache" -maxdepth 1 -name '*.used' -printf '%T@ %f\n' | sort -n)
    ((held + $1 <= free))
}

# Fails while a task has it mounted.
remove_copy() { [[ ! -e $cache/$1.copy ]] || flock --nonblock "$cache/$1.copy" rm -rf "$cache/$1.copy"; }
