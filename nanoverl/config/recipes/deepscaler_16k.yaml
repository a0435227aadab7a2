# DeepScaleR, stage 2 of 3: 32 GPUs of 80 GB, from the model that stage 1 ended with.
defaults: [deepscaler_8k, _self_]

data:
  max_response_length: 16384

actor_rollout_ref:
  model:
    path: runs/deepscaler_8k/model
  rollout:
    n: 16
    val_kwargs: {n: 16}

trainer:
  nnodes: 4
  total_training_steps: 480
