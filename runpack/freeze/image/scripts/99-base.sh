#!/bin/sh
# The runtime sources this when a container starts. --nv binds the GPU driver into this folder.
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
