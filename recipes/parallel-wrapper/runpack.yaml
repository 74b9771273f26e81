name: parallel-wrapper
launcher: node # the wrapper runs once on each node, and starts torchrun itself
command: >-
  bash pretrain.sh --nodes ${{ nodes }} --gpus ${{ procs_per_node }} --rank ${{ node_rank }} --addr ${{ master_addr }}
  --tp ${{ tp }} --pp ${{ pp }} --global-batch ${{ global_batch }} --iters ${{ iters }} --out ${{ output }}
params:
  tp: 2
  pp: 2
  global_batch: 128
  iters: 30
metrics:
  loss: 'loss=(\S+)'
