#!/bin/bash
# What a run takes over from another. It happens in the job, since under --after that run has yet to end.
# shellcheck disable=SC2034,SC2154

# A copy keeps its modification time, and gets a new access time, so that a purge does not take it for unused.
copy_output() {
    mkdir -p "$2"
    cp -a --reflink=auto "$1/." "$2"
    find "$2" -exec touch -a -h {} +
}

# For an output that is taken without its run's work/: what a link leads to there is copied in the link's place.
copy_linked_work() {
    local link target work
    work=$(realpath -m "$1/../work")
    while IFS= read -r -d '' link; do
        if target=$(realpath -qe "$1/$link") && [[ $target == "$work"/* ]]; then
            rm "$2/$link"
            cp -R --reflink=auto "$target" "$2/$link"
        fi
    done < <(find "$2" -lname '../*' -printf '%P\0')
}

inherit_links() { [[ ! -e $1/.runpack/links ]] || cp "$1/.runpack/links" "$run/.runpack"; }

# Takes what the run in $1 changed in its work/$2 into work/$3. The table $4 has three fields for each frozen path:
# its name, and what it is in that run's bundle and in this one (a sha256, `link:TARGET`, `folder` or nothing).
inherit_work() {
    local source=$1/work/$2 target=$run/work.partial/$3 name old new type link theirs blocked=''
    local found=$attempt/inherited
    local -A in_old=() in_new=()
    [[ -d $source ]] || return 0
    while IFS= read -r -d '' name && IFS= read -r -d '' old && IFS= read -r -d '' new; do
        in_old[./$name]=$old in_new[./$name]=$new
    done <"$4"

    (cd "$source" && find . -mindepth 1 -name __pycache__ -prune -o \( -name .git -exec test -e {}/frozen \; \) \
        -prune -o -printf '%y\0%p\0%l\0') >"$found"
    while read -r -d '' type && IFS= read -r -d '' name && read -r -d '' _; do
        [[ $type != f || -z ${in_old[$name]+listed} ]] || printf '%s\0' "$name"
    done <"$found" | (cd "$source" && xargs -0 -r sha256sum) >"$found.sums"

    while read -r -d '' type && IFS= read -r -d '' name && IFS= read -r -d '' link; do
        old=${in_old[$name]:-} new=${in_new[$name]:-} theirs=written
        case $type in
        d) theirs=folder ;;
        l) theirs=link:$link ;;
        f) [[ -z ${in_old[$name]+listed} ]] || { read -r theirs _ <&3 && theirs=${theirs#\\}; } ;;
        *) continue ;;
        esac
        [[ $name == "$blocked"* ]] || blocked=''
        if [[ $theirs == "$old" || $theirs == "$new" ]]; then
            # Nothing is copied through a link that this bundle has in a folder's place.
            [[ $type != d || -z $new || $new == folder ]] || blocked=${blocked:-$name/}
        elif [[ $old != "$new" || -n $blocked ]]; then
            conflict "$source/${name#./}"
        else
            [[ $type != f ]] || check_other_parents "$source/$name" "$target/$name"
            [[ -z $new ]] || rm -rf "${target:?}/$name"
            if [[ $type == d ]]; then printf '%s\0' "$name" >&4; else printf '%s\0' "$name"; fi
        fi
    done <"$found" 3<"$found.sums" >"$found.files" 4>"$found.folders"

    (cd "$target" && xargs -0 -r mkdir -p) <"$found.folders"
    (cd "$source" && xargs -0 -r cp -a --reflink=auto --parents -t "$target") <"$found.files"
    (cd "$target" && xargs -0 -r touch -a -h) <"$found.files"
    rm "$found" "$found".{sums,files,folders}

    # What the program itself removed stays removed. What vanished after its end, as in a purge, is back.
    [[ -e $1/.runpack/frozen-at-end ]] || return 0
    local -A at_end=()
    while IFS= read -r -d '' name && read -r -d '' _; do at_end[$name]=yes; done <"$1/.runpack/frozen-at-end"
    for name in "${!in_old[@]}"; do
        old=${in_old[$name]} link=./$2/${name#./}
        [[ -z ${at_end[$link]:-} && $old != folder && $old == "${in_new[$name]}" ]] || continue
        [[ -e $source/$name || -L $source/$name || $(realpath -m "$target/${name%/*}") != \
            "$(realpath -sm "$(realpath "$target")/${name%/*}")" ]] || rm -f "$target/$name"
    done
}

# Of several runs that a job depends on, each has its own copy of a file, and only one can be taken.
check_other_parents() {
    declare -gA taken_files
    [[ -z ${taken_files[$2]:-} ]] || cmp -s "$1" "$2" ||
        say "warning: several of the jobs that this one depends on wrote ${2#*/./}; it gets ${1/\/.\//\/}"
    taken_files[$2]=yes
}

# The same for a frozen file outside the code: from $1 to work/$2, with its sha256 in each bundle.
inherit_file() {
    local theirs
    [[ -f $1 && ! -L $1 ]] || return 0
    read -r theirs _ < <(sha256sum <"$1")
    [[ $theirs != "$3" && $theirs != "$4" ]] || return 0
    [[ $3 == "$4" ]] || conflict "$1"
    cp -p "$1" "$run/work.partial/$2"
    touch -a "$run/work.partial/$2"
}

conflict() {
    say "--from: that run changed $1, and this bundle has changed it too"
    outcome=conflict
    exit 1
}
