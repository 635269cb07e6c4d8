apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata: {name: dialect-v1beta1}
spec:
  schedulingPolicy:
    gang: {minCount: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1beta1-0}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1beta1}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1beta1-1}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1beta1}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: PodGroup
metadata: {name: dialect-v1alpha3}
spec:
  schedulingPolicy:
    gang: {minCount: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha3-0}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1alpha3}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha3-1}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1alpha3}
---
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata: {name: dialect-v1alpha2}
spec:
  schedulingPolicy:
    gang: {minCount: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha2-0}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1alpha2}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha2-1}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-v1alpha2}
---
apiVersion: scheduling.k8s.io/v1alpha1
kind: Workload
metadata: {name: dialect-v1alpha1}
spec:
  podGroups:
  - name: workers
    policy:
      gang: {minCount: 2}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha1-0}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  workloadRef: {name: dialect-v1alpha1, podGroup: workers, podGroupReplicaKey: a}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-v1alpha1-1}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  workloadRef: {name: dialect-v1alpha1, podGroup: workers, podGroupReplicaKey: a}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: dialect-coscheduling}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  labels: {scheduling.x-k8s.io/pod-group: dialect-coscheduling}
  name: dialect-coscheduling-0
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: v1
kind: Pod
metadata:
  labels: {scheduling.x-k8s.io/pod-group: dialect-coscheduling}
  name: dialect-coscheduling-1
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata: {name: dialect-volcano}
spec: {minMember: 2}
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {scheduling.k8s.io/group-name: dialect-volcano}
  name: dialect-volcano-0
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {scheduling.k8s.io/group-name: dialect-volcano}
  name: dialect-volcano-1
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}
  labels: {kueue.x-k8s.io/pod-group-name: dialect-kueue}
  name: dialect-kueue-0
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: v1
kind: Pod
metadata:
  annotations: {kueue.x-k8s.io/pod-group-total-count: '2'}
  labels: {kueue.x-k8s.io/pod-group-name: dialect-kueue}
  name: dialect-kueue-1
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: CompositePodGroup
metadata: {name: dialect-composite}
spec:
  schedulingPolicy:
    gang: {minGroupCount: 1}
  workloadRef: {templateName: all, workloadName: dialect-composite}
---
apiVersion: scheduling.k8s.io/v1alpha3
kind: PodGroup
metadata: {name: dialect-composite-part}
spec:
  parentCompositePodGroupName: dialect-composite
  schedulingPolicy:
    gang: {minCount: 2}
  workloadRef: {templateName: part, workloadName: dialect-composite}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-composite-part-0}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-composite-part}
---
apiVersion: v1
kind: Pod
metadata: {name: dialect-composite-part-1}
spec:
  containers:
  - image: trainer
    name: main
    resources:
      limits: {nvidia.com/gpu: 1}
  priority: 10
  schedulingGroup: {podGroupName: dialect-composite-part}
---
apiVersion: cortex.cloud/v1alpha1
kind: PodGroupSet
metadata: {name: dialect-set}
spec:
  podGroups:
  - name: workers
    spec:
      podSpec:
        containers:
        - image: trainer
          name: main
          resources:
            limits: {nvidia.com/gpu: 1}
        priority: 10
      replicas: 2
---
apiVersion: batch/v1
kind: Job
metadata: {name: dialect-job}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  scheduling:
    schedulingPolicy:
      gang: {}
  template:
    spec:
      containers:
      - image: trainer
        name: main
        resources:
          limits: {nvidia.com/gpu: 1}
      priority: 10
      restartPolicy: Never
