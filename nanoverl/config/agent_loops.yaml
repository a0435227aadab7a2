# Read by verl's agent loop workers, through rollout.agent.agent_loop_config_path.
- name: nanoverl
  _target_: nanoverl.plugin.agent_loop.RubricAgentLoop
# The name that verl's own data files give in their agent_name column.
- name: single_turn_agent
  _target_: nanoverl.plugin.agent_loop.RubricAgentLoop
