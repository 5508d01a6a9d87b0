# Workers and shards on a private Ray, which stays on this machine. Needs the `cluster` extra.
defaults: [cpu, _self_]

devices: 2         # workers
strategy:
  _target_: lightning_lm.plugins.ParameterServerStrategy
  staleness: 0     # steps that a worker may be ahead: 0 is BSP, more is SSP, null is ASP
  shards: 1
  address: local
  memory_mb: 1024  # for each of a module's tables, on each worker
  timeout: 30      # seconds of silence that end the job
