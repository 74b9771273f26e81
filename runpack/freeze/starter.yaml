# What to run. `runpack build` freezes it; docs/recipes.md has every key.

# No shell runs the command. ${{ }} fills in params, paths, output, nodes, world_size and more.
command: COMMAND

# launcher: torchrun          # or OTHER_LAUNCHERS; a command that starts with one sets it
# image: host                 # the active venv or conda environment, or a .sif file, docker://REF, a Dockerfile...

# params:                     # change one with: runpack run bundle.tar --set lr=3e-4
#   lr: 1e-4

# inputs:                     # read-only; move one with: runpack run bundle.tar --path data=/elsewhere
#   data: $SCRATCH/data
# outputs:                    # the program sees this path, but each run gets its own
#   checkpoints: checkpoints
# mounts:                     # writable and shared, such as caches
#   cache: $SCRATCH/cache

# env:
#   TOKENIZERS_PARALLELISM: false
# secrets: [WANDB_API_KEY]    # names only; the values come from the shell that starts a run

# resources:
#   nodes: 2
#   gpus_per_node: 4
#   time: 20:00:00
