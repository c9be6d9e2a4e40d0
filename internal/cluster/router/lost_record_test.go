package router_test

import (
	"errors"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/names"
)

// removePod leaves a node with no driver pod, until the function is called.
func (r *rig) removePod(node *routertest.Node) (restore func()) {
	pods := r.API.CoreV1().Pods(names.Namespace)
	pod, err := pods.Get(r.t.Context(), node.Name, metav1.GetOptions{})
	r.must(errors.Join(err, pods.Delete(r.t.Context(), node.Name, metav1.DeleteOptions{})))
	r.restartRouter()
	return func() {
		r.must(r.API.Tracker().Add(pod))
		r.restartRouter()
	}
}

func TestNothingWithALostRecordIsCalledGoneWhileANodeHasNoDriverPod(t *testing.T) {
	r := newRig(t)
	near, far := r.create(volumeOn(r.Node1, "near", "")), r.create(volumeOn(r.Node2, "far", ""))
	data := r.fill(far, r.Node2, 4096)
	snapshot := r.snapshot(far)
	group, err := r.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: "group", SourceVolumeIds: []string{near, far}})
	r.must(err)
	for _, id := range []string{near, far, snapshot, group.GetGroupSnapshot().GetGroupSnapshotId()} {
		r.loseRecord(id)
	}
	restorePod := r.removePod(r.Node2)

	_, listErr := r.ListSnapshots(t.Context(), &csi.ListSnapshotsRequest{SnapshotId: snapshot})
	for call, err := range map[string]error{
		"attach":              r.attach(far, r.Node1),
		"detach":              r.detach(far, r.Node2),
		"delete":              r.delete(far),
		"list the snapshot":   listErr,
		"delete the snapshot": r.deleteSnapshot(snapshot),
		"delete the group":    r.deleteGroup(t.Context(), group),
	} {
		t.Run(call, func(t *testing.T) { (&rig{t: t}).wantError(err, codes.Unavailable, "may be on node node2") })
	}
	// What is in service on another node, or can be on no node, need not wait.
	r.moveTo(near, r.Node1)
	r.must(r.delete("not-an-id"))

	restorePod()
	r.wantData(far, r.Node1, data)
	r.must(errors.Join(r.deleteGroup(t.Context(), group), r.deleteSnapshot(snapshot), r.delete(near), r.delete(far)))
	r.AwaitNothingLeft()
}
