apiVersion: v1
kind: ServiceAccount
metadata:
  name: faultcsi-snapshot-controller
  namespace: faultcsi
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: faultcsi-snapshot-controller
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch]
  # It keeps a finalizer on a claim while that is being snapshotted.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshotclasses, volumegroupsnapshotclasses]
    verbs: [get, list, watch]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshots, volumesnapshotcontents, volumegroupsnapshots, volumegroupsnapshotcontents]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [volumesnapshots/status, volumesnapshotcontents/status, volumegroupsnapshots/status, volumegroupsnapshotcontents/status]
    verbs: [update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: faultcsi-snapshot-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: faultcsi-snapshot-controller}
subjects:
  - {kind: ServiceAccount, name: faultcsi-snapshot-controller, namespace: faultcsi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: faultcsi-snapshot-controller
  namespace: faultcsi
  labels:
    app.kubernetes.io/component: snapshot-controller
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: faultcsi
      app.kubernetes.io/component: snapshot-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: faultcsi
        app.kubernetes.io/component: snapshot-controller
    spec:
      serviceAccountName: faultcsi-snapshot-controller
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: snapshot-controller
          image: registry.k8s.io/sig-storage/snapshot-controller:v8.7.1
          args:
            - --retry-interval-start=250ms
            - --retry-interval-max=5s
            - --kube-api-qps=50
            - --kube-api-burst=100
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
