# As `accelerate config` writes it. runpack replaces the counts and the rank with those of the run.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
machine_rank: 0
num_machines: 1
num_processes: 1
mixed_precision: 'no'
use_cpu: false
