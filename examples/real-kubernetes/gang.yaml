# A gang of two that needs no CRD: Kueue's label names it, and Kueue's annotation gives its size.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pair-0
      labels: &group {kueue.x-k8s.io/pod-group-name: pair}
      annotations: &size {kueue.x-k8s.io/pod-group-total-count: "2"}
    spec: &spec
      schedulerName: muster
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources: {requests: {cpu: 100m}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: pair-1, labels: *group, annotations: *size}
    spec: *spec
