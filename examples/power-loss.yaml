# The power goes five seconds after the volume is mounted. The container is killed,
# and restarts on what was synced.
#
#   kubectl apply -f power-loss.yaml
#   kubectl get pod app --watch        # RESTARTS turns 1
#   kubectl get pod app -o yaml        # lastState has exitCode: 137
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: power-loss after=5s
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      see pod/app {.status.containerStatuses[0].lastState.terminated.exitCode} 137
      heal
      recover dd if=/dev/zero of=/data/more bs=4k count=1 conv=fsync
      check-data
spec:
  storageClassName: faultcsi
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
