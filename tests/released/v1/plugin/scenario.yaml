# Each contest is for a resource of its own, so that one plugin decides it.
cluster:
  scheduling: {configuration: scheduler.yaml, reserveAfter: null}
  nodePools:
    - {name: shared, resources: {example.com/turn: 2, example.com/taken: 1}}
    - {name: hot, resources: {example.com/heat: 1}}
    - {name: seats, resources: {example.com/seat: 2}}
    - {name: dear, resources: {example.com/priced: 1}, labels: {example.com/price: "900"}}
    - {name: cheap, resources: {example.com/priced: 1}, labels: {example.com/price: "300"}}
    - {name: tight, resources: {example.com/slot: 2}, nodesPerRack: 1}
    - {name: roomy, resources: {example.com/slot: 8}, nodesPerRack: 1}
manifests:
  - apiVersion: v1
    kind: Pod
    metadata: {name: held, labels: {team: a}, annotations: {example.com/hold: held for review}}
    spec: {containers: [{name: main, image: trainer}]}
gangs:
  - {name: plain, size: 1, lone: true}
  - {name: first, size: 2, lone: true, requests: {example.com/turn: 1}}
  - {name: older, size: 2, at: 2s, requests: {example.com/turn: 1}}
  - {name: smaller, size: 1, at: 3s, requests: {example.com/turn: 2}}
  - {name: banned, size: 1, lone: true}
  - {name: heat, size: 1, lone: true, requests: {example.com/heat: 1}}
  - {name: seated, size: 2, lone: true, requests: {example.com/seat: 1}}
  - {name: priced, size: 1, lone: true, requests: {example.com/priced: 1}}
  - {name: low, size: 1, lone: true, requests: {example.com/taken: 1}}
  - {name: high, size: 1, lone: true, at: 2s, priority: 9, requests: {example.com/taken: 1}}
  - {name: unlicensed, size: 1, lone: true}
  - {name: unapproved, size: 1, lone: true}
  - {name: trio, size: 3}
  - {name: racked, size: 2, requests: {example.com/slot: 1}, requiredTopology: cortex/topology-rack}
timeline:
  - {at: 20s, delete: [pod/first-0, pod/first-1]}
  - {at: 35s, delete: [pod/unlicensed-0, pod/unapproved-0]}
