//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
)

// The cluster of the TestBare tests has no snapshot controller. These methods do its part.

// addSnapshotCRDs installs the snapshot API until the test ends.
func (s *scene) addSnapshotCRDs() {
	s.t.Helper()
	crds := s.snapshotCRDDir()
	s.kubectl("create", "-k", crds)
	s.t.Cleanup(func() { s.kubectl("delete", "-k", crds) })
	s.kubectl("wait", "--for=condition=Established", "crd", "--all")
}

// createWithKubectl is apply for a kind that the cluster did not serve when the tests began.
func (s *scene) createWithKubectl(manifest string) {
	s.t.Helper()
	file := filepath.Join(s.t.TempDir(), "manifest.yaml")
	s.must(os.WriteFile(file, []byte(manifest), 0o600))
	s.kubectl("create", "-f", file)
}

// createSnapshotContent has the driver take a snapshot of a volume, and returns its ID.
func (s *scene) createSnapshotContent(name, volumeID string) string {
	s.t.Helper()
	s.createWithKubectl(fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotContent, metadata: {name: %[1]s},
		spec: {driver: faultcsi.io, deletionPolicy: Delete, volumeSnapshotClassName: faultcsi, source: {volumeHandle: %[2]s},
		volumeSnapshotRef: {namespace: %[3]s, name: %[1]s, uid: %[1]s}}}`, name, volumeID, s.Namespace))
	s.waitField("volumesnapshotcontent/"+name, ".status.readyToUse", "true")
	return s.kubectl("get", "volumesnapshotcontent", name, "-o", "jsonpath={.status.snapshotHandle}")
}

// bindSnapshot gives a content a VolumeSnapshot of the same name, which a claim can be restored from.
func (s *scene) bindSnapshot(name string) {
	s.t.Helper()
	s.createWithKubectl(fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %[1]s},
		spec: {source: {volumeSnapshotContentName: %[1]s}}}`, name))
	uid := s.kubectl("get", "volumesnapshot", name, "-o", "jsonpath={.metadata.uid}")
	s.kubectl("patch", "volumesnapshotcontent", name, "--type=merge", "-p", fmt.Sprintf(`{"spec": {"volumeSnapshotRef": {"uid": %q}}}`, uid))
	s.kubectl("patch", "volumesnapshot", name, "--subresource=status", "--type=merge", "-p",
		fmt.Sprintf(`{"status": {"boundVolumeSnapshotContentName": %q, "readyToUse": true}}`, name))
}

// deleteSnapshotContent has the driver delete a snapshot.
func (s *scene) deleteSnapshotContent(name string) {
	s.t.Helper()
	s.kubectl("patch", "volumesnapshotcontent", name, "--type=merge", "-p",
		`{"metadata": {"finalizers": ["snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection"],
		"annotations": {"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"}}}`)
	s.kubectl("delete", "volumesnapshotcontent", name)
}
