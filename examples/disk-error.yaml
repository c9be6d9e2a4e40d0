# The sectors of one file go bad. The rule is pending until the file exists.
#
#   kubectl apply -f disk-error.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- dd if=/dev/urandom of=/data/witness bs=4k count=4 conv=fsync
#   sleep 2
#   kubectl exec app -- dd if=/data/witness of=/dev/null bs=4k iflag=direct     # Input/output error
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: disk-error op=read path=witness
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe dd if=/data/witness of=/dev/null bs=4k iflag=direct
      heal
      recover dd if=/data/witness of=/dev/null bs=4k iflag=direct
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
