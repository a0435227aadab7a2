# The quickstart, with a reward term of your own:  nanoverl train examples/custom_reward/brief.yaml
defaults: [quickstart, _self_]

nanoverl:
  rewards:
    short: {fn: "my_rewards.py:brevity", weight: 0.2, limit: 40}
