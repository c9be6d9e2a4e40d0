apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: faultcsi
driver: faultcsi.io
deletionPolicy: Delete
