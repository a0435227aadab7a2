# DeepScaleR, stage 3 of 3: 32 GPUs of 80 GB, from the model that stage 2 ended with.
defaults: [deepscaler_16k, _self_]

data:
  max_response_length: 24576

actor_rollout_ref:
  model:
    path: runs/deepscaler_16k/model

trainer:
  total_training_steps: 230
