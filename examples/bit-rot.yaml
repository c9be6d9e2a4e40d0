# One file reads back wrong, with no error. The rule is pending until the file exists.
#
#   kubectl apply -f bit-rot.yaml
#   kubectl wait --for=condition=Ready pod/app
#   kubectl exec app -- sh -c "echo 123456 > /data/record"
#   sleep 2
#   kubectl exec app -- cat /data/record     # dgfa`c_
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: bit-rot path=record
    reproduce.faultcsi.io/steps: |
      write-data
      run echo 123456 > /data/record
      inject
      probe cat /data/record
      expect dgfa
      heal
      recover grep 123456 /data/record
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
