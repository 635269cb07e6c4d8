description: Three pods want a GPU each. The hot node has one, but the plugin keeps the third pod off it.
cluster: cluster.yaml
gangs:
  - {name: worker, size: 3, lone: true, requests: {nvidia.com/gpu: 1}}
expect:
  - {running: 2, waiting: 1}
