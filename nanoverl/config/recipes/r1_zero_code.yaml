# R1-Zero on programming problems, graded by running their tests. The settings follow open-r1.
defaults: [r1_zero_math, _self_]

nanoverl:
  # The inherited accuracy pays nothing on code rows. It stays for validation, which is on math, as in open-r1.
  rewards: {weighted_binary_code: 1.0}

data:
  train_files: verifiable_code

actor_rollout_ref:
  actor:
    optim: {lr_warmup_steps_ratio: 0.0}
