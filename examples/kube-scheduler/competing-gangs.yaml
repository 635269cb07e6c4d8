# Two jobs that each need all four nodes, and whose pods arrive in turn, one of each.
# Pod by pod, each job gets two nodes and neither can ever start. README.md has the commands.
name: competing-gangs
cluster:
  nodePools: [{name: gpu, count: 4, resources: {nvidia.com/gpu: 8}}]
  scheduling: {partialGangTimeout: 1s}  # how long the checker lets a gang stay partly bound
manifests:
  - {apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: a}, spec: &four {schedulingPolicy: {gang: {minCount: 4}}}}
  - {apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: b}, spec: *four}
timeline:
  # The names sort in turn as well, for a scheduler that starts late and lists them.
  - at: 1s
    apply:
      - apiVersion: v1
        kind: Pod
        metadata: {name: worker-0-a}
        spec: &a
          schedulingGroup: {podGroupName: a}
          containers: &worker [{name: worker, image: trainer, resources: {limits: {nvidia.com/gpu: 8}}}]
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-0-b}, spec: &b {schedulingGroup: {podGroupName: b}, containers: *worker}}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-1-a}, spec: *a}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-1-b}, spec: *b}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-2-a}, spec: *a}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-2-b}, spec: *b}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-3-a}, spec: *a}
      - {apiVersion: v1, kind: Pod, metadata: {name: worker-3-b}, spec: *b}
quietFor: 9s  # longer than that limit and the checker's 5 s of grace
expect:
  - {pods: "*", running: 4, waiting: 4}
