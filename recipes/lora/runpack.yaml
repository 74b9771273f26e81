name: lora
command: uv run train.py --lr ${{ lr }} --rank ${{ rank }}
sweep:
  lr: [1e-3, 5e-3]
  rank: [2, 16]
resources:
  gpus_per_node: 0
  time: 0:15:00
