description: Team B borrows team A's idle quota, gives it back, and gets it again when A is done.
cluster:
  nodePools: [{name: gpu, count: 4, resources: {nvidia.com/gpu: 8}}]
manifests: [teams.yaml, borrower.yaml]
timeline:
  - {at: 10s, expect: [{pods: b-*, running: 4}], apply: [owner.yaml]}
  - at: 20s
    expect: [{pods: a-own-*, running: 2}, {pods: b-*, running: 2, waiting: 2}]
    delete: [job/a-own]
  - {at: 30s, expect: [{pods: b-*, running: 4}]}
