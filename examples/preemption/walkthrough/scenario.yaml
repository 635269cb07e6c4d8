description: A gang evicts two pods of lower priority, waits 20 s for them to stop, and then starts.
cluster: cluster.yaml
manifests: [running.yaml]
timeline:
  - {at: 2s, apply: [urgent.yaml]}
  - at: 12s
    expect:
      - {pods: urgent-*, waiting: 2}
      - {pods: batch, total: 1, running: 0}
      - {pods: notebook, total: 1, running: 0}
expect:
  - {pods: urgent-*, running: 2}
  - {pods: serving, running: 1}
  - {pods: "*", total: 3}
