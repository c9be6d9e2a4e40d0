apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: faultcsi
provisioner: faultcsi.io
parameters:
  csi.storage.k8s.io/fstype: ext4
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: faultcsi-xfs
provisioner: faultcsi.io
parameters:
  csi.storage.k8s.io/fstype: xfs
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: faultcsi-fuse
provisioner: faultcsi.io
parameters:
  csi.storage.k8s.io/fstype: ext4
  faultcsi.io/file-layer: always
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: faultcsi-disk
provisioner: faultcsi.io
parameters:
  csi.storage.k8s.io/fstype: ext4
  faultcsi.io/disk-layer: always
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
