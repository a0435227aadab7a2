# Read by verl's agent loop workers, through rollout.agent.agent_loop_config_path.
- name: nanoverl
  _target_: nanoverl.plugin.agent_loop.RubricAgentLoop
