"""Where a job runs: in Slurm's queue, in an allocation, or on this machine."""
