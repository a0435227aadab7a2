# Fine-tune on conversations of several turns, such as those from `nanoverl distill --turns`.
defaults: [sft_reasoning, _self_]

model:
  path: HuggingFaceTB/SmolLM2-1.7B-Instruct

optim:
  lr: 5.0e-5

trainer:
  total_epochs: 1
