# The disk says that it has flushed its cache, and has not. Nothing shows until the power goes.
#
#   kubectl apply -f ignore-flush.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- dd if=/dev/zero of=/data/synced bs=4k count=1 conv=fsync     # succeeds
#   kubectl faultcsi status data     # the rule has fired
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: ignore-flush
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe dd if=/dev/zero of=/data/synced bs=4k count=1 conv=fsync 2>/dev/null && echo "fsync was acknowledged"
      expect fsync was acknowledged
      heal
      check-data
spec:
  storageClassName: faultcsi-disk
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 64Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: app
spec:
  terminationGracePeriodSeconds: 0
  containers:
    - name: app
      image: busybox:stable
      command: [sleep, infinity]
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: data
