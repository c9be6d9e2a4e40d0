# The volume's health calls report trouble. Where the feature gate CSIVolumeHealth
# is on, it shows in the pod's status, or before Kubernetes 1.37 as an event on the
# pod. Kubelet asks once a minute.
#
#   kubectl apply -f unhealthy.yaml
#   kubectl get pod app -o jsonpath='{.status.volumeHealth}'
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: unhealthy
    reproduce.faultcsi.io/steps: |
      write-data
      needs-feature CSIVolumeHealth
      health the volume is degraded
      heal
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
