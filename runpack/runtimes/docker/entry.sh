#!/bin/sh
# Enters a Docker container as Apptainer enters its own. An image keeps its variables in these scripts, which may need bash.
if [ -z "${BASH_VERSION:-}" ] && [ -x /bin/bash ]; then
    exec /bin/bash -c "$0" "$0" "$@" # $0 is the text of this script
fi
for runpack_script in /.singularity.d/env/*.sh; do
    # shellcheck source=/dev/null
    [ ! -f "$runpack_script" ] || . "$runpack_script"
done
exec "$@"
