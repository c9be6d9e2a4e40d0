# Each flush takes half a second longer. Writes are buffered, so it is fsync that waits.
#
#   kubectl apply -f slow-disk.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- time dd if=/dev/zero of=/data/slow bs=4k count=1 conv=fsync     # half a second or more
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: slow-disk op=flush time=500ms
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe start=$(date +%s); for i in 1 2 3 4; do dd if=/dev/zero of=/data/slow bs=4k count=1 conv=fsync 2>/dev/null; done; took=$(($(date +%s) - start)); test $took -ge 2 && echo "four syncs took $took seconds"
      expect four syncs took
      heal
      recover timeout 1 dd if=/dev/zero of=/data/slow bs=4k count=1 conv=fsync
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
