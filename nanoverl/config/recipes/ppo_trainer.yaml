# verl's own defaults (PPO with a critic), with vLLM rollout and the accuracy reward. main_ppo.py starts from this.
nanoverl:
  rewards: {accuracy: 1.0}
