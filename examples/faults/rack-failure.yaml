description: >
  A rack stops answering under a running job. Its nodes are marked unreachable, its pods are evicted, and
  their replacements start on the spare rack. The timeouts are shortened to keep a real run brief.
cluster:
  nodePools:
    - {name: gpu, count: 4, nodesPerRack: 2, resources: {nvidia.com/gpu: 8}}
  nodeLifecycle: {heartbeatInterval: 1s, gracePeriod: 4s, defaultToleration: 3s}
manifests:
  - manifests/training-job.yaml
timeline:
  - at: 3s
    expect: [{pods: train-*, running: 4}]
    fault: {kind: lose-nodes, rack: gpu-rack-0, for: 25s}
  - at: 4s
    apply:
      - apiVersion: v1
        kind: Node
        metadata: {name: spare-0, labels: &spare {cortex/topology-rack: spare}}
        status: &room {capacity: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 8}}
      - {apiVersion: v1, kind: Node, metadata: {name: spare-1, labels: *spare}, status: *room}
  # The two evicted pods cannot confirm their end until their rack is back.
  - at: 26s
    expect: [{pods: train-*, running: 4, total: 6}]
expect:
  - {pods: train-*, running: 4, total: 4, domains: {cortex/topology-rack: 2}}
