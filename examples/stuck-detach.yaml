# Detach fails and the device stays, so a pod on another node cannot have the
# volume. This needs two nodes. The second pod starts before the first has gone,
# as in a rolling update.
#
#   kubectl apply -f stuck-detach.yaml -l '!later'
#   kubectl wait pod/app --for=condition=Ready
#   kubectl apply -f stuck-detach.yaml
#   kubectl delete pod app
#   kubectl describe pod second   # Multi-Attach ("Waiting for detach" from 1.37), then VolumeInUse
#   kubectl faultcsi heal data
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  annotations:
    faultcsi.io/faults: stuck-detach
    reproduce.faultcsi.io/steps: |
      write-data
      needs-second-node
      create pod/second
      symptom
      delete-pod
      event AttachVolume.Attach failed … VolumeInUse: Volume … is currently attached to
      heal
      use second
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
  labels:
    app: app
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
---
apiVersion: v1
kind: Pod
metadata:
  name: second
  labels:
    later: "true"
spec:
  terminationGracePeriodSeconds: 0
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              app: app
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
