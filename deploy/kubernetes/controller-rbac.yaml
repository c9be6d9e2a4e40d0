# One role for each container of the controller pod.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: faultcsi-controller
  namespace: faultcsi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: faultcsi-router
  namespace: faultcsi
rules:
  # The owner records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete]
  # The addresses of the node pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [faultcsi-peer-keys]
    verbs: [list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: faultcsi-router
  namespace: faultcsi
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: faultcsi-router}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-router
rules:
  # Whether a silent node was deleted or tainted out-of-service.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # The zones that a claim's class allows.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  # Whether anything still wants a volume or snapshot whose creation never finished.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-router}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-provisioner
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, volumeattachments]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [get, list, watch, update]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-provisioner
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-provisioner}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-attacher
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get, list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-attacher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-attacher}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-resizer
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-resizer
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-resizer}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-snapshotter
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshotcontents/status]
    verbs: [update, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents]
    verbs: [get, list, watch, update, patch]
  - apiGroups: [groupsnapshot.storage.k8s.io]
    resources: [volumegroupsnapshotcontents/status]
    verbs: [update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-snapshotter
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-snapshotter}
subjects:
  - {kind: ServiceAccount, name: faultcsi-controller, namespace: faultcsi}
