# A slow call. Here the volume takes eight seconds to create, in a class that
# binds at once, so the scheduler finds the pod's claim unbound.
#
#   kubectl apply -f delay.yaml
#   kubectl describe pod app     # pod has unbound immediate PersistentVolumeClaims
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: faultcsi-at-once
provisioner: faultcsi.io
volumeBindingMode: Immediate
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: delay rpc=CreateVolume time=8s
    reproduce.faultcsi.io/steps: |
      event pod has unbound immediate PersistentVolumeClaims
      answer CreateVolume: OK (after …s)
      write-data
      heal
      check-data
spec:
  storageClassName: faultcsi-at-once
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
