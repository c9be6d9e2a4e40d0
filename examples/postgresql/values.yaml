image:
  repository: docker.io/library/postgres
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent

# The password of the user postgres. It is set once, when the database is made.
auth:
  password: "" # random
  existingSecret: "" # or the name of a Secret with the key `password`

# Each entry is a claim. With an empty storageClass, it gets the cluster's default.
persistence:
  data:
    storageClass: gp3
    size: 2Gi
  wal:
    storageClass: gp3
    size: 1Gi

# Settings of postgresql.conf.
parameters:
  max_connections: "100"
  shared_buffers: 128MB
  max_wal_size: 512MB

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 999
  runAsGroup: 999
  fsGroup: 999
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
affinity: {}
