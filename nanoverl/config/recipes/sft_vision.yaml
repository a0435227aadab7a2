# Fine-tune a vision model on conversations with images.
defaults: [sft_reasoning, _self_]

model:
  path: Qwen/Qwen2.5-VL-3B-Instruct

trainer:
  total_epochs: 1
