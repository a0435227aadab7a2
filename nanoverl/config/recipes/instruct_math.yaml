# An instruct model learns to reason in tags, on one node of 8 GPUs. The settings follow open-r1.
nanoverl:
  rewards: {accuracy: 1.0, format: 0.2}
  presets:
    instruction: ""
    system_prompt: |-
      Work the problem out first, then give your final answer. Use exactly this layout:
      <think>
      your reasoning
      </think>
      <answer>
      your final answer, in \boxed{}
      </answer>

algorithm:
  adv_estimator: grpo

data:
  train_files: deepscaler
  val_files: [math_500, aime24]
  train_batch_size: 32      # 512 completions a step
  max_prompt_length: 1024
  max_response_length: 4096
  filter_overlong_prompts: true
  seed: 42

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-1.5B-Instruct
  actor:
    ppo_mini_batch_size: ${data.train_batch_size}
    use_kl_loss: true
    optim: {lr_warmup_steps_ratio: 0.1, clip_grad: 0.2, weight_decay: 0.0}
  rollout:
    n: 16
    temperature: 0.7
    tensor_model_parallel_size: 1
    gpu_memory_utilization: 0.7

trainer:
  total_epochs: 1
  save_freq: 0.1
  test_freq: 0.1
  max_actor_ckpt_to_keep: 2
