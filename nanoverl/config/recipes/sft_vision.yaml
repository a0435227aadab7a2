# Fine-tune a vision model on conversations with images.
defaults: [sft_reasoning, _self_]

model:
  path: Qwen/Qwen2.5-VL-3B-Instruct

nanoverl:
  processor: {max_pixels: 1003520}   # 1,280 tokens an image. The model's own limit is above data.max_length

trainer:
  total_epochs: 1
