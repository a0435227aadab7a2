# R1-Zero: RL straight from a base model, on one node of 8 GPUs of 80 GB. The settings follow open-r1.
defaults: [instruct_math, _self_]

nanoverl:
  rewards: {format: 0.25, soft_format: 0.25}
  stop: ["</answer>", "\nUser:"]    # a base model does not know when to stop
  mask_truncated: true
  presets: {system_prompt: ""}      # the template asks for the tags

data:
  train_files: dapo_math
  max_response_length: 8192

actor_rollout_ref:
  model:
    path: Qwen/Qwen2.5-7B
    custom_chat_template: |-
      {{- 'A user poses a problem, and an assistant solves it. The assistant works it out between <think> and ' -}}
      {{- '</think>, then states only the final result between <answer> and </answer>. Each tag has its own line.\n' -}}
      {%- for message in messages -%}
        {{- '\n' + message['role'] | capitalize + ': ' + message['content'] + '\n' -}}
      {%- endfor -%}
      {%- if add_generation_prompt -%}{{- '\nAssistant:\n<think>\n' -}}{%- endif -%}
  actor:
    use_kl_loss: false
  rollout:
    temperature: 1.0
