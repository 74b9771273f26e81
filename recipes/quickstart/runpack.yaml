name: quickstart
launcher: torchrun
command: >-
  train.py --steps ${{ steps }} --lr ${{ lr }} --global-batch ${{ global_batch }} --seed ${{ seed }}
  --out ${{ output }}
params:
  steps: 200
  lr: 1e-2
  global_batch: 256
  seed: 0
