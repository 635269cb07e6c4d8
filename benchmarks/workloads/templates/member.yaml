metadata:
  name: member-{{.Index}}
spec:
  schedulingGroup:
    podGroupName: gang-{{DivideInt .Index .gangSize}}
  containers:
    - name: pause
      image: pause:3.10
      resources:
        requests: {cpu: 100m, memory: 100Mi}
