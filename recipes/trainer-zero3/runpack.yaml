name: trainer-zero3
command: >-
  python -m torch.distributed.launch train.py --tokenizer ${{ tokenizer }}
  --deepspeed ${{ config }}/zero3.json --fp16 ${{ gpus_per_node > 0 }}
  --per_device_train_batch_size ${{ micro_batch }} --gradient_accumulation_steps ${{ accumulation }}
  --max_steps ${{ steps }} --learning_rate ${{ lr }}
  --logging_steps 5 --logging_first_step --disable_tqdm true --output_dir ${{ output }}
params:
  tokenizer: google-t5/t5-small
  micro_batch: 4
  accumulation: 2
  steps: 30
  lr: 1e-2
env:
  HF_HUB_OFFLINE: 1 # the tokenizer comes from your Hugging Face cache
  PYTHONWARNINGS: ignore::FutureWarning # torch repeats one at each of DeepSpeed's collectives
configs:
  zero3.json:
    train_micro_batch_size_per_gpu: ${{ micro_batch }}
    gradient_accumulation_steps: ${{ accumulation }}
    train_batch_size: ${{ micro_batch * accumulation * world_size }}
    gradient_clipping: auto
    fp16: {enabled: auto}
    zero_optimization:
      stage: 3
      overlap_comm: ${{ gpus_per_node > 0 }}
      reduce_bucket_size: auto
      stage3_param_persistence_threshold: 0 # split even these small weights
      stage3_gather_16bit_weights_on_model_save: true
metrics:
  loss: 'loss=(\S+)'
