# The CRDs have this version from external-snapshotter 8.6. With older ones, apply class.yaml alone.
apiVersion: groupsnapshot.storage.k8s.io/v1
kind: VolumeGroupSnapshotClass
metadata:
  name: faultcsi
driver: faultcsi.io
deletionPolicy: Delete
