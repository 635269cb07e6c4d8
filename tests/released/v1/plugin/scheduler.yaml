apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - plugins:
      multiPoint:
        enabled:
          - {name: "every_point.py:Gate"}
          - {name: "every_point.py:Ban"}
          - {name: "every_point.py:NotHot"}
          - {name: "every_point.py:SpareSeat"}
          - {name: "every_point.py:Cheapest", weight: 10}
          - {name: "every_point.py:Licence"}
          - {name: "every_point.py:Approval"}
          - {name: "every_point.py:NoTrios"}
          - {name: "every_point.py:Roomiest", weight: 10}
      queueSort: {disabled: [{name: "*"}], enabled: [{name: "every_point.py:SmallestFirst"}]}
      postFilter: {disabled: [{name: "*"}], enabled: [{name: "every_point.py:NeverEvict"}]}
      bind: {disabled: [{name: "*"}], enabled: [{name: "every_point.py:SlowBinder"}]}
    pluginConfig:
      - {name: Gate, args: {annotation: example.com/hold}}
