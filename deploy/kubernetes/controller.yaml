apiVersion: apps/v1
kind: Deployment
metadata:
  name: faultcsi-controller
  namespace: faultcsi
  labels:
    app.kubernetes.io/component: controller
spec:
  # One pod and no leader election, so a restart does not wait for a lease to run out.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: faultcsi
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: faultcsi
        app.kubernetes.io/component: controller
    spec:
      serviceAccountName: faultcsi-controller
      priorityClassName: system-cluster-critical
      terminationGracePeriodSeconds: 5
      nodeSelector:
        kubernetes.io/os: linux
      # Tests stop workers. So the pod prefers the control plane, and leaves a dead node after 10 s, not the usual 5 minutes.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 10}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: router
          image: localhost/faultcsi:dev
          imagePullPolicy: IfNotPresent
          args:
            - router
            - --endpoint=unix:///csi/csi.sock
            - --http-address=:9808
          ports:
            - {name: http, containerPort: 9808}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: &socket
            - {name: socket, mountPath: /csi}
        # The sidecars keep their stock call timeouts, since faults are measured against those.
        # They retry within 5 s, not 5 minutes, so that healing shows at once. Each hung call
        # holds a worker, so there are many.
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.4.1
          args:
            - --csi-address=/csi/csi.sock
            - --retry-interval-start=250ms
            - --retry-interval-max=5s
            - --kube-api-qps=200
            - --kube-api-burst=400
            - --worker-threads=500
            - --extra-create-metadata
            - --strict-topology
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: *unprivileged
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: *socket
        - name: attacher
          image: registry.k8s.io/sig-storage/csi-attacher:v4.13.1
          args:
            - --csi-address=/csi/csi.sock
            - --retry-interval-start=250ms
            - --retry-interval-max=5s
            - --kube-api-qps=200
            - --kube-api-burst=400
            - --worker-threads=500
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: *unprivileged
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: *socket
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.3.1
          args:
            - --csi-address=/csi/csi.sock
            - --retry-interval-start=250ms
            - --retry-interval-max=5s
            - --kube-api-qps=200
            - --kube-api-burst=400
            - --workers=500
            - --extra-modify-metadata
            - --handle-volume-inuse-error=false
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: *unprivileged
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: *socket
        - name: snapshotter
          image: registry.k8s.io/sig-storage/csi-snapshotter:v8.7.1
          args:
            - --csi-address=/csi/csi.sock
            - --retry-interval-start=250ms
            - --retry-interval-max=5s
            - --kube-api-qps=200
            - --kube-api-burst=400
            - --worker-threads=500
            - --extra-create-metadata
            # As a group snapshot becomes ready, the snapshot controller writes its members' first,
            # stale readiness again. The snapshotter notices that only at a resync, from its cache.
            - --resync-period=5s
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext: *unprivileged
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts: *socket
      volumes:
        - name: socket
          emptyDir: {}
