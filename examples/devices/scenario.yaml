# Eight servers share two GPUs, which leaves six for a gang of three. A second gang gets none until the first ends.
cluster: cluster.yaml
manifests: [claims.yaml]
gangs:
  - name: serve
    size: 8
    lone: true
    podSpec: {resourceClaims: [{name: gpu, resourceClaimTemplateName: quarter}]}
  - name: train
    count: 2
    size: 3
    at: 5s
    runFor: 1m
    podSpec: {resourceClaims: [{name: gpus, resourceClaimTemplateName: two-h100}]}
duration: 3m
timeline:
  - at: 30s
    expect:
      - {pods: "train-0-*", running: 3}
      - {pods: "train-1-*", bound: 0}
