#!/bin/sh
# What the set-up files of conda and of module systems become in a job. Each function runs what its stand-in prints.

module() { eval "$(/runpack/desk/bin/modulecmd bash "$@")"; }
ml() { eval "$(/runpack/desk/bin/modulecmd bash ml "$@")"; }

conda() {
    case ${1:-} in
    activate | deactivate) eval "$(/runpack/desk/bin/conda shell.posix "$@")" ;;
    *) /runpack/desk/bin/conda "$@" ;;
    esac
}
mamba() { conda "$@"; }
micromamba() { conda "$@"; }
