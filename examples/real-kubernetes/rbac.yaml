# A service account with everything that `muster schedule` needs, and no more.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: muster}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, services], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/binding, events], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [workloads, podgroups, compositepodgroups], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [podgroups/status, compositepodgroups/status], verbs: [patch]}
  # For pods with volumes.
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list, watch, patch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes, csistoragecapacities, volumeattachments], verbs: [list, watch]}
  # For quota.
  - {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues, localqueues, cohorts, resourceflavors, workloadpriorityclasses, topologies], verbs: [list, watch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list, watch]}
  # For pods with resource claims.
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list, watch, patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]}
  # For the default spreading of their pods.
  - {apiGroups: [""], resources: [replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  # For the status that coscheduling's and Volcano's controllers wait for. Leave out what you do not run.
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups, podgroups/status], verbs: [patch]}
  - {apiGroups: [batch.volcano.sh], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster}
subjects: [{kind: ServiceAccount, name: muster, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: muster, namespace: kube-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [muster], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: muster}
subjects: [{kind: ServiceAccount, name: muster, namespace: kube-system}]
