# The disk stops answering. A process that syncs is in state D, where no signal ends it,
# so the pod cannot be deleted until the rule heals.
#
#   kubectl apply -f hung-disk.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- sh -c "dd if=/dev/zero of=/data/stuck bs=4k count=1 conv=fsync >/dev/null 2>&1 &"
#   kubectl exec app -- ps -o stat,comm     # D dd
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: hung-disk op=write,flush
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe dd if=/dev/zero of=/data/stuck bs=4k count=1 conv=fsync >/dev/null 2>&1 & sleep 1; kill -9 $!; sleep 1; grep State /proc/$!/status
      expect D (disk sleep)
      heal
      recover timeout 2 dd if=/dev/zero of=/data/stuck bs=4k count=1 conv=fsync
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
