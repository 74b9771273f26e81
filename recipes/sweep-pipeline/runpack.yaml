name: sweep-pipeline
sweep:
  model:
    - {name: narrow, width: 64, batch: 16, accumulation: 1}
    - {name: wide, width: 256, batch: 8, accumulation: 2}
  examples: [200, 1000]
max_parallel: 2
params:
  steps: 60
steps:
  - name: baseline # the untrained model, once for each model
    when: examples == 200
    command: infer.py --width ${{ model.width }} --answers ${{ output }}/baseline.jsonl
  - name: preprocess
    command: preprocess.py --examples ${{ examples }} --out ${{ output }}/train.json
  - name: train
    command: >-
      torchrun train.py --data ${{ output }}/train.json --width ${{ model.width }} --steps ${{ steps }}
      --batch ${{ model.batch }} --accumulation ${{ model.accumulation }} --out ${{ output }}/model.pt
  - name: infer
    command: infer.py --width ${{ model.width }} --weights ${{ output }}/model.pt --answers ${{ output }}/answers.jsonl
metrics:
  loss: 'loss=(\S+)'
  accuracy: 'accuracy=(\S+)'
