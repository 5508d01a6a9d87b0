# Workers and shards on an existing Ray cluster. Run it on one of the nodes, with RAY_AUTH_TOKEN set.
defaults: [param_server, _self_]

strategy:
  shards: 2
  address: auto  # the cluster that this machine is in, or its head's HOST:PORT
