# A KubeSchedulerConfiguration given in place, which names every extension point, and built-in plugins.
cluster:
  scheduling:
    configuration:
      apiVersion: kubescheduler.config.k8s.io/v1
      kind: KubeSchedulerConfiguration
      profiles:
        - schedulerName: muster
          plugins:
            multiPoint:
              enabled: [{name: NodePoolPlacement}, {name: VolumeBinding}, {name: GangScheduling}]
              disabled: [{name: ImageLocality}]
            preEnqueue: {enabled: [{name: SchedulingGates}]}
            queueSort: {}
            preFilter: {}
            filter:
              enabled: [{name: NodeUnschedulable}, {name: NodeName}, {name: NodePorts}, {name: NodeAffinity}]
            postFilter: {enabled: [{name: DefaultPreemption}]}
            preScore: {}
            score:
              enabled:
                - {name: TaintToleration, weight: 4}
                - {name: PodTopologySpread}
                - {name: InterPodAffinity}
                - {name: NodeResourcesBalancedAllocation}
            reserve: {}
            permit: {}
            preBind: {}
            bind: {enabled: [{name: DefaultBinder}]}
            postBind: {}
            placementGenerate: {enabled: [{name: TopologyPlacementGenerator}]}
            placementScore: {}
          pluginConfig:
            - {name: NodePoolPlacement, args: {labelKey: muster/pool}}
gangs:
  - {name: train, size: 6, requests: {cpu: 1}, podSpec: {schedulerName: muster}}
expect:
  - {running: 6, domains: {muster/pool: 1}}
