//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// snapshot asks for a snapshot of a claim. It does not wait.
func (s *scene) snapshot(name, claim string) {
	s.t.Helper()
	s.apply(fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot, metadata: {name: %s},
		spec: {volumeSnapshotClassName: faultcsi, source: {persistentVolumeClaimName: %s}}}`, name, claim))
}

// waitSnapshot waits until a snapshot is ready, and returns its ID.
func (s *scene) waitSnapshot(name string) string {
	s.t.Helper()
	s.waitField("volumesnapshot/"+name, ".status.readyToUse", "true")
	content := "volumesnapshotcontent/" + s.kubectl("get", "volumesnapshot", name, "-o", "jsonpath={.status.boundVolumeSnapshotContentName}")
	return s.kubectl("get", content, "-o", "jsonpath={.status.snapshotHandle}")
}

func fromSnapshot(name string) claimOption {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: new("snapshot.storage.k8s.io"), Kind: "VolumeSnapshot", Name: name}
	}
}

func fromClaim(name string) claimOption {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: name}
	}
}

func TestSnapshotOutlivesItsVolumeAndRestoresLargerOnAnotherNode(t *testing.T) {
	forEachLayout(t, func(s *scene, l layout) {
		s.claim("data", l.claim)
		l.start(s, "app", "data", "node1")
		checksum, source := l.fill(s, "app"), s.volume("data")
		s.snapshot("backup", "data")
		id := s.waitSnapshot("backup")
		l.fill(s, "app")
		s.deletePod("app")
		s.kubectl("delete", "pvc", "data")
		s.waitCopies(source.Handle)

		s.claim("restored", l.claim, withSize("1Gi"), fromSnapshot("backup"))
		l.start(s, "reader", "restored", "node2")
		l.check(s, "reader", checksum)
		l.checkGibibyte(s, "reader")
		s.kubectl("delete", "volumesnapshot", "backup")
		s.waitCopies(id)
	})
}

func TestCloneMountsBesideItsSourceAndOnAnotherNode(t *testing.T) {
	forEachLayout(t, func(s *scene, l layout) {
		s.claim("data", l.claim)
		l.start(s, "app", "data", "node1")
		checksum := l.fill(s, "app")
		for _, node := range []string{"node1", "node2"} {
			s.claim(node, l.claim, fromClaim("data"))
			s.pod(node, node, l.pod, onNode(node))
		}
		for _, clone := range []string{"node1", "node2"} {
			s.waitRunning(clone)
			l.check(s, clone, checksum)
			l.fill(s, clone)
		}
		l.check(s, "app", checksum)
	})
}

func TestSnapshotObeysTheRulesOfAVolumeThatHasMoved(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.claim("data")
	ext4Layout.start(s, "before", "data", "node1")
	s.snapshot("backup", "data")
	id := s.waitSnapshot("backup")
	s.deletePod("before")
	ext4Layout.start(s, "after", "data", "node2")

	s.inject("data", "error rpc=DeleteSnapshot")
	s.kubectl("delete", "volumesnapshot", "backup", "--wait=false")
	s.waitFired("data", "error", 2)
	s.waitCopies(id, "node1")
	s.heal("data")
	s.waitCopies(id)
}

// The writer counts on one volume and then on the other, so at every instant
// the second holds the same number as the first, or one less. Its two halves
// are on different nodes, and talk over the pod network.
func TestGroupSnapshotKeepsWriteOrderAcrossNodes(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	nodes := map[string]string{"first": "node1", "second": "node2"}
	for name, node := range nodes {
		s.claim(name, func(c *corev1.PersistentVolumeClaim) { c.Labels = map[string]string{"group": "db"} })
		s.pod(name, name, onNode(node))
	}
	address := s.waitRunning("second").Status.PodIP
	s.waitRunning("first")
	s.sh("second", `echo 'while read n; do echo $n >>/data/log; sync /data/log; echo done; done' >/tmp/follow
		nc -ll -p 7000 -e sh /tmp/follow </dev/null >/dev/null 2>&1 &`)
	s.sh("first", `echo 'n=0; while n=$((n+1)); echo $n >>/data/log; sync /data/log; echo $n; read ack; do usleep 2000; done' >/tmp/lead
		until nc `+address+` 7000 -e sh /tmp/lead; do : >/data/log; usleep 100000; done </dev/null >/dev/null 2>&1 &`)
	s.sh("second", "until test -s /data/log; do usleep 100000; done")

	s.apply(`{apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, metadata: {name: db},
		spec: {volumeGroupSnapshotClassName: faultcsi, source: {selector: {matchLabels: {group: db}}}}}`)
	s.waitField("volumegroupsnapshot/db", ".status.readyToUse", "true")
	s.deletePod("first")
	members := s.kubectl("get", "volumesnapshots", "-o", `jsonpath={range .items[*]}{.metadata.name} {.spec.source.persistentVolumeClaimName}{"\n"}{end}`)

	var ids []string
	for line := range strings.Lines(members) {
		snapshot, claim, _ := strings.Cut(strings.TrimSpace(line), " ")
		id := s.waitSnapshot(snapshot)
		ids = append(ids, id)
		s.claim("restored-"+claim, fromSnapshot(snapshot))
		s.pod("restored-"+claim, "restored-"+claim, onNode("node1"))
	}
	counts := map[string]int{}
	for name := range nodes {
		s.waitRunning("restored-" + name)
		count, err := strconv.Atoi(s.sh("restored-"+name, "tail -n 1 /data/log"))
		s.must(err)
		counts[name] = count
	}
	if ahead := counts["first"] - counts["second"]; ahead != 0 && ahead != 1 {
		t.Errorf("the snapshots hold the counts %v, which never existed together", counts)
	}
	s.kubectl("delete", "volumegroupsnapshot", "db")
	for _, id := range ids {
		s.waitCopies(id)
	}
}

func TestMembersOfAGroupSnapshotBecomeReadyOnceItIsHealed(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, name := range []string{"struck", "other"} {
		s.claim(name, func(c *corev1.PersistentVolumeClaim) { c.Labels = map[string]string{"group": "db"} })
		s.pod(name, name, onNode("node1"))
	}
	s.waitRunning("struck")
	s.waitRunning("other")
	checksum := ext4Layout.fill(s, "struck")
	s.inject("struck", "snapshot-not-ready")
	s.apply(`{apiVersion: groupsnapshot.storage.k8s.io/v1, kind: VolumeGroupSnapshot, metadata: {name: db},
		spec: {volumeGroupSnapshotClassName: faultcsi, source: {selector: {matchLabels: {group: db}}}}}`)
	var member string
	s.eventually("the struck claim's snapshot", func() error {
		member = s.kubectl("get", "volumesnapshots", "-o", `jsonpath={.items[?(@.spec.source.persistentVolumeClaimName=="struck")].metadata.name}`)
		if member == "" {
			return errors.New("there is none")
		}
		return nil
	})
	s.waitField("volumesnapshot/"+member, ".status.readyToUse", "false")
	s.waitField("volumegroupsnapshot/db", ".status.readyToUse", "false")

	s.heal("struck")
	s.waitField("volumegroupsnapshot/db", ".status.readyToUse", "true")
	// As it makes the group ready, the snapshot controller writes to each member what it first
	// learnt of it. That undoes the member's readiness if the snapshotter saw the healing first,
	// which is a race, so the test makes the same write.
	s.waitSnapshot(member)
	content := "volumesnapshotcontent/" + s.kubectl("get", "volumesnapshot", member, "-o", "jsonpath={.status.boundVolumeSnapshotContentName}")
	s.kubectl("patch", content, "--subresource=status", "--type=merge", "-p", `{"status": {"readyToUse": false}}`)
	s.waitField(content, ".status.readyToUse", "true")

	s.claim("restored", fromSnapshot(member))
	ext4Layout.start(s, "reader", "restored", "node1")
	ext4Layout.check(s, "reader", checksum)
	s.kubectl("delete", "volumegroupsnapshot", "db")
}
