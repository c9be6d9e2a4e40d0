apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: external-ext4
provisioner: faultcsi.io
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: external-xfs
provisioner: faultcsi.io
parameters:
  csi.storage.k8s.io/fstype: xfs
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: external-immediate
provisioner: faultcsi.io
volumeBindingMode: Immediate
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttributesClass
metadata:
  name: external
driverName: faultcsi.io
parameters:
  faultcsi.io/file-layer: auto
