# What some distributions want before they admit the driver's pods. Elsewhere these objects do nothing.

# GKE allows the system priority classes only in a namespace that has a quota for them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: faultcsi-critical-pods
  namespace: faultcsi
spec:
  hard:
    pods: 10k
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
# OpenShift: the node pods are privileged.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faultcsi-scc-privileged
  namespace: faultcsi
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: faultcsi-scc-privileged
  namespace: faultcsi
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: faultcsi-scc-privileged}
subjects:
  - {kind: ServiceAccount, name: faultcsi-node, namespace: faultcsi}
---
# OpenShift: the controllers choose their user ID, since their images would otherwise run as root.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faultcsi-scc-nonroot
  namespace: faultcsi
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [nonroot-v2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: faultcsi-scc-nonroot
  namespace: faultcsi
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: faultcsi-scc-nonroot}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
  - {kind: ServiceAccount, name: faultcsi-snapshot-controller, namespace: faultcsi}
