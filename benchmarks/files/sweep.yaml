command: torchrun all_reduce.py --lr ${{ lr }} --width ${{ width }} --seed ${{ seed }} --out ${{ output }}
sweep:
  lr: [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1]
  width: [16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
