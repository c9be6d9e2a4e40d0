image:
  repository: gcr.io/etcd-development/etcd
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent

# The members are fixed when the cluster first starts.
members: 3
clusterDomain: cluster.local

persistence:
  storageClass: gp3 # if empty, the cluster's default
  size: 1Gi

# Further flags of etcd.
extraArgs:
  - --quota-backend-bytes=536870912
  - --auto-compaction-retention=1h

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

nodeSelector: {}
tolerations: []
