# Writes over one file are acknowledged, even by fsync, and never reach the disk.
# The rule is pending until the file exists.
#
#   kubectl apply -f lost-writes.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- sh -c "echo old > /data/record"
#   sleep 2
#   kubectl exec app -- sh -c "echo new | dd of=/data/record conv=notrunc,fsync"
#   kubectl exec app -- dd if=/data/record bs=4k iflag=direct     # old
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: lost-writes path=record
    reproduce.faultcsi.io/steps: |
      write-data
      run echo old > /data/record
      inject
      probe echo new | dd of=/data/record conv=notrunc,fsync 2>/dev/null && echo "the disk holds $(dd if=/data/record bs=4k iflag=direct 2>/dev/null)"
      expect the disk holds old
      heal
      recover echo new | dd of=/data/record conv=notrunc,fsync && dd if=/data/record bs=4k iflag=direct | grep new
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
