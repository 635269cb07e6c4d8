# A service account that can only read: enough for `muster schedule --dry-run`, `explain` and `record`.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-reader, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster-reader}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups, compositepodgroups], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments], verbs: [list, watch]}
  # For quota.
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, localqueues, cohorts, resourceflavors, workloadpriorityclasses, topologies], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaims, resourceslices], verbs: [list, watch]}
  # `muster explain` reads past preemptions.
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-reader}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-reader}
subjects: [{kind: ServiceAccount, name: muster-reader, namespace: kube-system}]
---
# `muster record` notes when another copy takes over.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster-reader, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-reader, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster-reader}
subjects: [{kind: ServiceAccount, name: muster-reader, namespace: kube-system}]
