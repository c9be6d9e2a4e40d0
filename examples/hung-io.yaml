# Writes to one file block, as on a server that has stopped answering. Ctrl-C or
# any other fatal signal still ends the writer.
#
#   kubectl apply -f hung-io.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- timeout 2 dd if=/dev/zero of=/data/stuck bs=4k count=1     # blocks, and is killed
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: hung-io op=write path=stuck
    reproduce.faultcsi.io/steps: |
      write-data
      inject
      probe timeout 2 dd if=/dev/zero of=/data/stuck bs=4k count=1 || echo "the write still hung after 2 seconds, with $(wc -c < /data/stuck) bytes written"
      expect still hung after 2 seconds, with 0 bytes
      heal
      recover timeout 2 dd if=/dev/zero of=/data/stuck bs=4k count=1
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
