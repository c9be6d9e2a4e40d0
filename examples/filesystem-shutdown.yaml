# The filesystem stops five seconds after the volume is mounted, and the pod
# lives on. The next pod finds what was synced.
#
#   kubectl apply -f filesystem-shutdown.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- dd if=/dev/zero of=/data/more bs=4k count=1 conv=fsync     # Input/output error
#   kubectl faultcsi heal data
#   kubectl delete pod app && kubectl apply -f filesystem-shutdown.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: filesystem-shutdown after=5s
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe dd if=/dev/zero of=/data/more bs=4k count=1 conv=fsync
      heal
      replace-pod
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
