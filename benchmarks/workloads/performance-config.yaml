# The workloads of `make bench`, in scheduler_perf's format; `muster perf` runs any one of them.
# Nodes have 4 CPUs, 32 GiB and room for 110 pods. The first four cases have the sizes and pod shapes of
# the upstream cases with the same names.

- name: SchedulingBasic
  defaultPodTemplatePath: templates/plain.yaml
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createPods, countParam: $initPods}
    - {opcode: createPods, countParam: $measurePods, collectMetrics: true}
  workloads:
    - name: 5000Nodes_10000Pods
      params: {nodes: 5000, initPods: 1000, measurePods: 10000}
    - name: 50000Nodes_100000Pods
      params: {nodes: 50000, initPods: 10000, measurePods: 100000}
    - name: 100000Nodes_1000000Pods
      params: {nodes: 100000, initPods: 10000, measurePods: 990000}

- name: TopologySpreading
  workloadTemplate:
    - opcode: createNodes
      countParam: $nodes
      labelNodePrepareStrategy: {labelKey: topology.kubernetes.io/zone, labelValues: [a, b, c]}
    - {opcode: createPods, countParam: $initPods, podTemplatePath: templates/plain.yaml}
    - {opcode: createPods, countParam: $measurePods, podTemplatePath: templates/spread.yaml, collectMetrics: true}
  workloads:
    - name: 5000Nodes_5000Pods
      params: {nodes: 5000, initPods: 5000, measurePods: 5000}

- name: SchedulingPodAntiAffinity
  defaultPodTemplatePath: templates/solitary.yaml
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createNamespaces, prefix: bench, count: 2}
    - {opcode: createPods, countParam: $initPods, namespace: bench-0}
    - {opcode: createPods, countParam: $measurePods, namespace: bench-1, collectMetrics: true}
  workloads:
    - name: 5000Nodes_2000Pods
      params: {nodes: 5000, initPods: 1000, measurePods: 2000}

- name: GangScheduling
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - opcode: createPodGroups
      countParam: $gangs
      namespace: bench-0
      templatePath: templates/gang.yaml
      templateParams: {gangSize: $gangSize}
    - opcode: createPods
      countParam: $gangs
      countMultiplierParam: $gangSize
      namespace: bench-0
      podTemplatePath: templates/member.yaml
      templateParams: {gangSize: $gangSize}
      collectMetrics: true
  workloads:
    - name: 5000Nodes_3000x3
      params: {nodes: 5000, gangs: 3000, gangSize: 3}
    - name: 5000Nodes_9x1000
      params: {nodes: 5000, gangs: 9, gangSize: 1000}

- name: InterleavedShapes
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createPods, countParam: $initPods, podTemplatePath: templates/plain.yaml}
    - opcode: createPods
      countParam: $measurePods
      podTemplatePath: templates/varied.yaml
      templateParams: {shapes: $shapes}
      collectMetrics: true
  workloads:
    - name: 5000Nodes_1000Shapes
      params: {nodes: 5000, initPods: 1000, measurePods: 10000, shapes: 1000}

# SchedulingBasic, once a backlog has been tried and found not to fit.
- name: Backlog
  defaultPodTemplatePath: templates/plain.yaml
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createPods, countParam: $initPods}
    - opcode: createPods
      countParam: $backlog
      podTemplatePath: templates/oversized.yaml
      skipWaitToCompletion: true
    - {opcode: barrier, stageRequirement: Attempted}
    - {opcode: createPods, countParam: $measurePods, collectMetrics: true}
  workloads:
    - name: 5000Nodes_20000Unschedulable
      params: {nodes: 5000, initPods: 1000, backlog: 20000, measurePods: 10000}

# Each trial starts when the cluster has come to rest, and the trials' times are added up.
- name: IdlePod
  defaultPodTemplatePath: templates/plain.yaml
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createPods, count: 10}
    - opcode: createPodSets
      countParam: $trials
      namespacePrefix: trial
      createPodsOp: {opcode: createPods, count: 1, collectMetrics: true}
  workloads:
    - name: 5000Nodes
      params: {nodes: 5000, trials: 20}

- name: IdleGang
  defaultPodTemplatePath: templates/labelled-member.yaml
  workloadTemplate:
    - {opcode: createNodes, countParam: $nodes}
    - {opcode: createPods, count: 10}
    - opcode: createPodSets
      countParam: $trials
      namespacePrefix: trial
      createPodsOp: {opcode: createPods, count: 8, collectMetrics: true}
  workloads:
    - name: 5000Nodes
      params: {nodes: 5000, trials: 20}
