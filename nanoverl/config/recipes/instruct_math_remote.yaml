# instruct_math on N + 1 Slurm nodes: the last one runs SGLang, and the others train.
# With servers that are already running, give nanoverl.servers.urls instead.
defaults: [instruct_math, _self_]

nanoverl:
  servers: {nodes: 1}
