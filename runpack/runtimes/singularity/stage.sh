#!/bin/bash
# shellcheck disable=SC2154
# Copies the named parts of the store to the node-local folder `images`, or else sets that to the store.
stage_image() {
    on_each_node bash -c "$(declare -f stage_on_node); stage_on_node \"\$@\"" \
        runpack-stage "$store" "$images" "$@" && return
    say "warning: could not copy the image to $images on every node, so the job reads it from the store"
    images=$store
}

# Its files' sizes and times stand beside each whole copy, so one that was thinned out or written to is made again.
stage_on_node() {
    local store=$1 images=$2 part copy
    shift 2
    mkdir -p "${images%/*}" && (umask 077 && mkdir -p "$images") && [[ -O $images && ! -L $images ]] || return 1
    exec 9>"$images/lock" && flock 9 || return 1
    for part; do
        copy=$images/$part
        find "$copy" ! -type d -printf '%s %T@\n' 2>/dev/null | cmp -s - "$copy.sizes" && continue
        echo "runpack: copying ${part##*/} to $images on $(uname -n)" >&2
        rm -rf "$copy" "$copy.sizes"
        if ! { mkdir -p "${copy%/*}" && cp -a "$store/$part" "$copy" && touch "$copy" &&
            find "$copy" -exec touch -a -h {} + &&
            find "$copy" ! -type d -printf '%s %T@\n' >"$copy.sizes"; }; then
            rm -rf "$copy" "$copy.sizes"
            return 1
        fi
    done
}
