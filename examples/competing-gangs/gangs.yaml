# Three training jobs for the 16 GPU nodes of the shipped cluster.yaml. Each worker fills a node.
#
# `language` and `vision` need 10 nodes each. Scheduled pod by pod, each could get some of its nodes and
# neither would ever start. As gangs, one starts whole and the other waits, holding nothing.
apiVersion: v1
kind: List
items:
  - apiVersion: scheduling.k8s.io/v1beta1
    kind: PodGroup
    metadata: {name: language}
    spec:
      schedulingPolicy:
        gang: {minCount: 10}

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: language}
    spec:
      parallelism: 10
      completions: 10
      template:
        spec:
          schedulingGroup: {podGroupName: language}
          restartPolicy: Never
          containers: &worker
            - name: worker
              image: trainer
              resources:
                limits: {nvidia.com/gpu: 8}

  - apiVersion: scheduling.k8s.io/v1beta1
    kind: PodGroup
    metadata: {name: vision}
    spec:
      schedulingPolicy:
        gang: {minCount: 10}

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: vision}
    spec:
      parallelism: 10
      completions: 10
      template:
        spec:
          schedulingGroup: {podGroupName: vision}
          restartPolicy: Never
          containers: *worker

  # A small gang that must share a rack. The waiting gang does not hold it up.
  - apiVersion: scheduling.k8s.io/v1beta1
    kind: PodGroup
    metadata: {name: finetune}
    spec:
      schedulingPolicy:
        gang: {minCount: 2}
      schedulingConstraints:
        topology: [{key: cortex/topology-rack}]

  - apiVersion: batch/v1
    kind: Job
    metadata: {name: finetune}
    spec:
      parallelism: 2
      completions: 2
      template:
        spec:
          schedulingGroup: {podGroupName: finetune}
          restartPolicy: Never
          containers: *worker
