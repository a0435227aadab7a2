# r1_zero_math with the 32B base model, on 4 nodes of 8 GPUs of 80 GB.
defaults: [r1_zero_math, _self_]

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-32B
  actor:
    ppo_max_token_len_per_gpu: 10240
    fsdp_config: {param_offload: true, optimizer_offload: true}
  rollout:
    tensor_model_parallel_size: 4

trainer:
  nnodes: 4
