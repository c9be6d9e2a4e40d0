# Half of one 8 KiB write reaches the disk, and then the power goes. The container
# is killed, and restarts to find a file of 4096 bytes.
#
#   kubectl apply -f torn-write.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- dd if=/dev/zero of=/data/page bs=8k count=1     # exit code 137
#   kubectl exec app -- wc -c /data/page                                # once it has restarted
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: torn-write path=page
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      run (sleep 1; dd if=/dev/zero of=/data/page bs=8k count=1) </dev/null >/dev/null 2>&1 &
      see pod/app {.status.containerStatuses[0].lastState.terminated.exitCode} 137
      heal
      recover test $(wc -c < /data/page) = 4096
      recover dd if=/dev/zero of=/data/page bs=8k count=1
      check-data
spec:
  storageClassName: faultcsi-fuse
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
