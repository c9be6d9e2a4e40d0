# The disk says that it has flushed its cache, and has not. Nothing shows until the power
# goes, and then data is lost although its fsync succeeded.
#
#   kubectl apply -f ignore-flush.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- sh -c "echo acknowledged | dd of=/data/record conv=fsync"     # succeeds
#   kubectl faultcsi inject data power-loss keep=none
#   kubectl get pod app --watch              # RESTARTS turns 1
#   kubectl exec app -- cat /data/record     # No such file or directory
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
      run echo acknowledged | dd of=/data/record conv=fsync
      inject power-loss keep=none
      see pod/app {.status.containerStatuses[0].lastState.terminated.exitCode} 137
      probe cat /data/record
      expect No such file or directory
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
