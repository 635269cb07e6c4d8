description: Research has held both GPUs for a minute and has more work waiting. Search comes later, and goes first.
cluster: cluster.yaml
manifests:
  - {apiVersion: v1, kind: Namespace, metadata: {name: research}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: search}}
  - {apiVersion: batch/v1, kind: Job, metadata: {name: sweep, namespace: research}, spec: &job {
      parallelism: 4,
      template: {
        metadata: {annotations: {muster/run-for: 60s}},
        spec: {
          restartPolicy: Never,
          containers: [{name: main, image: worker, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}
timeline:
  - at: 30s
    apply:
      - {apiVersion: batch/v1, kind: Job, metadata: {name: index, namespace: search}, spec: *job}
  - at: 70s
    expect:
      - {pods: "index-*", running: 2}
      - {pods: "sweep-*", succeeded: 2, waiting: 2}
