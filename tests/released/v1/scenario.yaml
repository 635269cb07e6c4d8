# Every key of format 1 but `preset` and those of faults, which are in faults.yaml.
# The expectations hold under any scheduling policy: each contest has one winner, or room for all in the end.
formatVersion: 1
name: released
description: Gangs of every dialect, a preemption, a reservation, synthetic jobs and faults.
seed: 7
cluster: cluster.yaml
manifests:
  - dialects.yaml
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
gangs:
  - {name: victim, size: 2, requests: {example.com/contested: 1}, priority: 1, stopTakes: 2s, disruptAll: true}
  - {name: preemptor, size: 2, at: 2s, requests: {example.com/contested: 1}, priority: 100}
  - {name: early, size: 1, lone: true, requests: {example.com/busy: 1}, priority: 50, runFor: 9s, expectedRuntime: 10s}
  - {name: reserving, size: 2, at: 1s, requests: {example.com/busy: 1}, priority: 50}
  - {name: racked, size: 2, count: 2, every: 1s, requests: {nvidia.com/gpu: 1}, requiredTopology: cortex/topology-rack}
  - name: elastic
    size: 3
    minCount: 2
    requests: {cpu: 500m}
    preferredTopology: cortex/topology-rack
    podSpec: {schedulerName: muster}
  - {name: oversized, size: 2, requests: {nvidia.com/gpu: 9}}
  - {name: crashing, size: 1, lone: true}
jobs:
  - name: train
    arrivals: {kind: poisson, rate: 1/2s, at: 1s, for: 20s, count: 3}
    size: {oneOf: [2, 4], weights: [3, 1]}
    requests: {cpu: 1}
    shapes: [{requests: {nvidia.com/gpu: 1}, weight: 2}, {requests: {nvidia.com/gpu: 2}}]
    runFor: {median: 3s, p95: 6s, max: 8s}
    estimate: 1.5
    priority: {min: 0, max: 5}
    requiredTopology: {oneOf: ["", topology.kubernetes.io/zone]}
    stopTakes: 1s
    disruptAll: true
    podSpec: {terminationGracePeriodSeconds: 5}
    memberGap: {mean: 100ms}
    groupLast: true
    resubmits: 2
    resubmitAfter: 1s
  - {name: steady, arrivals: {kind: steady, rate: 0.25, count: 2}, size: 2, runFor: 2s, preferredTopology: cortex/topology-rack}
  - {name: bursts, arrivals: {kind: bursts, rate: 1/s, burst: 2, count: 2}, lone: true, runFor: 1s}
  - {name: ramp, arrivals: {kind: ramp, rate: 1/s, to: 2/s, for: 5s, count: 2}, lone: true, runFor: 1s}
  - {name: once, arrivals: {kind: once, count: 1}, runFor: 1s}
rateScale: 1.5
variants:
  by priority: {queue.order: priority}
timeline:
  - at: 12s
    expect: [{pods: preemptor-*, running: 2}, {pods: victim-*, total: 0}]
    fault: {kind: kill, target: scheduler-0, for: 2s}
  - {at: 13s, fault: {kind: crash-pods, name: crashing-*}}
  - {at: 14s, fault: {kind: delay, delay: 20ms}}
  - at: 16s
    heal: true
    apply: [{apiVersion: v1, kind: Namespace, metadata: {name: team-b}}]
    patch: [{object: node/gpu-0, merge: {metadata: {labels: {example.com/patched: "true"}}}}]
    delete: [pod/default/elastic-2]
  - {at: 18s, fault: {kind: kill, target: apiserver, for: 2s}}
duration: 25s
until: finished
quietFor: 7s
settleTimeout: 5m
expect:
  - {pods: dialect-*, running: 20}
  - {pods: default/reserving-*, bound: 2}
  - {pods: early-*, succeeded: 1}
  - {pods: crashing-*, failed: 1}
  - {pods: racked-0-*, running: 2, domains: {cortex/topology-rack: 1}}
  - {pods: elastic-*, total: 2}
  - {pods: oversized-*, waiting: {min: 2, max: 2}}
