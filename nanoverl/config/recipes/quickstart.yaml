# A few minutes on two cores: SmolLM2-135M learns to give its answer to a small sum within 14 tokens.
nanoverl:
  rewards: {accuracy: 0.8, finished: 0.2}

algorithm:
  adv_estimator: grpo

data:
  train_files: addition
  val_files: addition
  train_batch_size: 4
  max_prompt_length: 512
  max_response_length: 14
  seed: 1

actor_rollout_ref:
  model:
    path: HuggingFaceTB/SmolLM2-135M-Instruct
    enable_gradient_checkpointing: false
    use_remove_padding: false   # without flash attention, packing costs more than padding does
    override_config: {attn_implementation: sdpa}
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    ppo_max_token_len_per_gpu: 2048
    optim:
      lr: 3.0e-5
      override_optimizer_config: {fused: true}
  rollout:
    n: 8
    seed: ${data.seed}
    tensor_model_parallel_size: 1

trainer:
  device: auto
  n_gpus_per_node: 1
  total_training_steps: 6
  test_freq: 0.5
