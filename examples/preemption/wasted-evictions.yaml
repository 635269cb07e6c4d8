description: >
  Half of the cluster serves traffic and cannot be evicted; the other half runs batch jobs. Urgent gangs arrive,
  and some are too large to fit even if every batch job goes. Who is evicted for nothing?
cluster:
  nodePools: [{name: gpu, count: 16, resources: {nvidia.com/gpu: 8}}]
gangs:
  - {name: serving, size: 8, lone: true, requests: {nvidia.com/gpu: 8}, priority: 1000}
jobs:
  - name: batch
    arrivals: {rate: 12/h, for: 4h}
    requests: {nvidia.com/gpu: 8}
    runFor: {min: 20m, max: 40m}
    stopTakes: 10s
    resubmits: 100
  - name: urgent
    arrivals: {kind: steady, rate: 1/h, at: 30m, count: 3}
    size: 4
    requests: {nvidia.com/gpu: 8}
    runFor: 10m
    priority: 100
timeline:
  # Ten nodes' worth, where eight can be had. Its owner gives up after two minutes.
  - {at: 2h, apply: [manifests/too-large.yaml]}
  - {at: 2h2m, delete: [job/too-large, podgroup/too-large]}
variants:
  delayed off: {featureGates.DelayedPreemption: false}
  delayed on: {}
