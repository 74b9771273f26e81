#!/bin/sh
# How runtimes before Singularity 3.6, and `singularity run`, enter the container.
for script in /.singularity.d/env/*.sh; do
    # shellcheck source=/dev/null
    . "$script"
done
exec "${@:-bash}"
