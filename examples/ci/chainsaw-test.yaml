# Run it with `chainsaw test examples/ci`, on a cluster that has the driver.
apiVersion: chainsaw.kyverno.io/v1alpha1
kind: Test
metadata:
  name: full-disk
spec:
  timeouts: {assert: 3m, cleanup: 3m}
  steps:
    - try:
        - apply: {file: ../statefulset/db.yaml}
        - assert:
            resource: {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, status: {readyReplicas: 2}}
    - name: one replica's disk fills, and it leaves service
      try:
        - patch:
            resource:
              apiVersion: v1
              kind: PersistentVolumeClaim
              metadata:
                name: data-db-1
                annotations: {faultcsi.io/faults: disk-full}
        - assert:
            resource:
              apiVersion: v1
              kind: PersistentVolumeClaim
              metadata:
                name: data-db-1
                annotations: {state.faultcsi.io/disk-full: active, fired.faultcsi.io/disk-full: "true"}
        - assert:
            resource: {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, status: {readyReplicas: 1}}
    - name: it heals, and comes back
      try:
        - patch:
            resource:
              apiVersion: v1
              kind: PersistentVolumeClaim
              metadata:
                name: data-db-1
                annotations: {faultcsi.io/faults: none}
        - assert:
            resource: {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, status: {readyReplicas: 2}}
