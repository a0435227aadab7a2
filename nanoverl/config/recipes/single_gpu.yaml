# instruct_math, sized for one 24 GB card: LoRA, whose frozen base also serves as the KL reference.
defaults: [instruct_math, _self_]

data:
  train_files: gsm8k
  val_files: gsm8k
  train_batch_size: 16
  max_prompt_length: 512
  max_response_length: 1024

actor_rollout_ref:
  model:
    lora_rank: 32
    lora_alpha: 32
    lora: {merge: true}     # vLLM then gets plain weights, as in every other recipe
  actor:
    ppo_max_token_len_per_gpu: 4096
    optim: {lr: 1.0e-5}     # adapters need about ten times the rate of full training
    fsdp_config: {param_offload: true, optimizer_offload: true}
  rollout:
    n: 8
    gpu_memory_utilization: 0.5

trainer:
  n_gpus_per_node: 1
