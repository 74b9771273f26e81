#!/bin/bash
# work/, the run's own copy of the frozen files.
# shellcheck disable=SC2034,SC2154

# It appears by a rename once it is whole. A later attempt finds it and keeps what was written there.
unpack_work() {
    if [[ -d $run/work ]]; then
        check_work
    else
        rm -rf "$run/work.partial" "$run/.runpack"/{frozen-at-end,has-canary}
        mkdir -p "$run/work.partial/.canary"
        "$@"
        find "$run/work.partial" ! -type d -printf '%T@\n' | sort -n | sed -n 1p >"$run/.runpack/oldest"
        mv "$run/work.partial" "$run/work"
    fi
    rm -rf "$run/.runpack/code" # that of a sweep lies above its points, and stays
    restore_links
    set_canary
    has_checked_work=yes
}

unpack_code() {
    mkdir -p "$run/work.partial/$1"
    tar -xf "$2" --no-same-owner --warning=no-timestamp -C "$run/work.partial/$1" "${@:3}"
}

unpack_file() {
    install -D -m "$2" "$3" "$run/work.partial/$1"
    [[ -z ${4:-} ]] || touch -m -d "@$4" "$run/work.partial/$1"
}

unpack_lent() {
    tar -xf "$1" --no-same-owner --skip-old-files --warning=no-timestamp -C "$run/work.partial"
    (cd "$run/work.partial" && find . -type l -print0) >"$run/.runpack/frozen-links" # a purge takes old links too
}

# With an index that has seen the files, even `git diff-index` finds no change that the host did not have.
unpack_git() {
    [[ -d $1/$2/.git ]] || return 0
    cp -R --reflink=auto "$1/$2/.git" "$run/work.partial/$2"
    env -i PATH="$PATH" GIT_CONFIG_NOSYSTEM=1 git -C "$run/work.partial/$2" update-index -q --refresh &>/dev/null || true
}

# Folders and links have no time in a bundle. With the present one, no cache that is keyed on them is stale.
end_unpacking() {
    local index
    for ((index = 0; index < ${#loose_files[@]}; index += 2)); do remember_loose "$run/work.partial" "$index"; done
    (cd "$run/work.partial" && find . ! -type f -exec touch -h {} + && find . ! -type d -print0) >"$run/.runpack/frozen"
}

# The size and time of each frozen file, by which runpack tells the program's changes from those made afterwards.
stamp_frozen() {
    if (
        cd "$run/work" || exit
        cat "$run/.runpack"/frozen{,-links} 2>/dev/null |
            LC_ALL=C timeout 20 xargs -0 -r stat --printf '%n\0%s %.9Y\0' 2>/dev/null | cat >"$1.partial"
        [[ ${PIPESTATUS[*]:1} == '0 0' || ${PIPESTATUS[*]:1} == '123 0' ]] # 123: some are gone
    ); then mv "$1.partial" "$1"; fi
}

# Frozen files keep their times, so a purge that goes by those can take them from under the program, which may also
# remove them itself. A file that is as old as the oldest, and that the program cannot see, tells the two apart.
set_canary() {
    local oldest
    [[ -d $run/work/.canary ]] && read -r oldest 2>/dev/null <"$run/.runpack/oldest" || return 0
    touch -m -d "@$oldest" "$run/work/.canary/old"
    : >"$run/.runpack/has-canary"
}

was_purged() { [[ -e $run/.runpack/has-canary && ! -e $run/work/.canary/old ]]; }

stop_if_purged() {
    was_purged || return 0
    say "a purge has taken old files from $run/work, so the program may have gone on without them"
    outcome=purged
    exit 1
}

check_work() {
    local name stamps=$run/.runpack/frozen-at-end
    stop_if_purged
    [[ -e $stamps ]] || return 0
    while IFS= read -r -d '' name && read -r -d '' _; do
        [[ ! -e $run/work/$name && ! -L $run/work/$name ]] || continue
        say "work/${name#./} has vanished since the last attempt"
        outcome=purged
        exit 1
    done <"$stamps"
    stamp_frozen "$attempt/frozen-at-start"
    mv "$stamps" "$attempt/frozen-before"
}

leave_work() {
    [[ -n ${has_checked_work:-} ]] || return 0
    make_links_portable
    write_back
    forget_used_up
    [[ -e $run/.runpack/frozen && -z ${running_step:-} ]] || return 0
    stamp_frozen "$run/.runpack/frozen-at-end"
    if was_purged; then
        rm -f "$run/.runpack/frozen-at-end" # what is missing would pass for the program's doing
    elif [[ -e $run/.runpack/frozen-at-end ]]; then
        rm -f "$run/.runpack/has-canary" "$run/work/.canary/old"
    fi
}

# A small file outside the code was frozen as a config. If the program wrote it, it was a result, and goes to its place.
write_back() {
    local index copy target since=$run/.runpack/written-back
    [[ -e $since ]] || since=$run/.runpack/frozen
    for ((index = 0; index < ${#loose_files[@]}; index += 2)); do
        copy=$run/work/${loose_files[index]} target=${loose_files[index + 1]}
        [[ -n $(find "$copy" -type f -newer "$since" -cnewer "$since" 2>/dev/null) ]] || continue
        if is_anothers "$copy" "$target" "$run/.runpack/loose/$index"; then
            say "warning: $target holds another run's result, and is not changed. This run's own is in $copy"
            continue
        fi
        if [[ -n $writes_back ]] && write_over "$copy" "$target" "$run/.runpack/loose/$index"; then
            remember_loose "$run/work" "$index"
            continue
        fi
        say "warning: $target is not changed. What the program wrote to it is in $copy"
        [[ -z $writes_back || ! -w $target || $outcome != completed ]] || outcome=disk_full
    done
    ((index == 0)) || touch "$run/.runpack/written-back"
}

remember_loose() { install -D -m 600 "$1/${loose_files[$2]}" "$run/.runpack/loose/$2"; }

# $3 is what the program started from. Since the build, a user or another run may have written $2 as well.
write_over() {
    local copy=$1 target=$2 start=$3 kept=$attempt/replaced$2 size
    [[ ! -e $target ]] || install -D -m 600 "$target" "$kept" || return
    if [[ -e $target && -e $start ]] && ! cmp -s "$target" "$start"; then
        size=$(stat -c %s "$start")
        if cmp -s -n "$size" "$copy" "$start"; then
            tail -c "+$((size + 1))" "$copy" >>"$target"
            return
        fi
        say "warning: $target had changed since the build, and is overwritten. What it held is in $kept"
    fi
    cat "$copy" >"$target" && return
    cat "$kept" >"$target"
    return 1
}

# An absolute link into the run's own folders holds only in the container. Between attempts it is a relative one.
make_links_portable() {
    local folder link target text by_this_run
    for folder in "${own_folders[@]}"; do
        by_this_run=(-cnewer "$run/.runpack/frozen")
        [[ $folder != "$run/output" && -e $run/.runpack/frozen ]] || by_this_run=()
        while IFS= read -r -d '' link && IFS= read -r -d '' target; do
            host_link "$link" "$target" && printf '%s\0' "${link#"$run"/}" "$target" >>"$run/.runpack/links" &&
                ln -sfT -- "$text" "$link"
        done < <(find "$folder" -lname '/*' "${by_this_run[@]}" -printf '%p\0%l\0' 2>/dev/null)
    done
}

# The program finds its links as it left them.
restore_links() {
    local folder link target text
    [[ -e $run/.runpack/links ]] || return 0
    while IFS= read -r -d '' link && IFS= read -r -d '' target; do
        [[ $link == /* ]] || link=$run/$link
        for folder in "${own_folders[@]}"; do
            if [[ $link == "$folder"/* ]] && host_link "$link" "$target" && [[ $(readlink "$link") == "$text" ]]; then
                ln -sfT -- "$target" "$link"
            fi
        done
    done <"$run/.runpack/links"
    rm "$run/.runpack/links"
}

# Sets `text` to what the link $1 must hold on the host, to lead where $2 does in the container.
host_link() {
    local from=${1%/*} target=$2 index point place=''
    [[ $target != */.* && $target != *//* ]] || target=$(realpath -sm -- "$target")
    for ((index = 0; index < ${#own_mounts[@]}; index += 2)); do
        point=${own_mounts[index]}
        if [[ $target/ == "$point"/* ]]; then place=${own_mounts[index + 1]} && break; fi
    done
    [[ -n $place ]] || return 1
    target=$place${target#"$point"} text=''
    if [[ $1 == "$place"/* || ($1 == "$run"/* && $place == "$run"/*) ]]; then
        while [[ $target/ != "$from"/* ]]; do from=${from%/*} text+=../; done
        target=${target#"$from"}
        target=${target#/}
    fi
    text=$text$target
    text=${text:-.}
}
