package router_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/router/routertest"
	"github.com/faultcsi/faultcsi/internal/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func (r *rig) snapshot(source string) string {
	r.t.Helper()
	response, err := r.CreateSnapshot(r.t.Context(), &csi.CreateSnapshotRequest{Name: "backup", SourceVolumeId: source})
	r.must(err)
	return response.GetSnapshot().GetSnapshotId()
}

func (r *rig) deleteSnapshot(id string) error {
	_, err := r.DeleteSnapshot(r.t.Context(), &csi.DeleteSnapshotRequest{SnapshotId: id})
	return err
}

func (r *rig) restore(name, snapshot string) string {
	r.t.Helper()
	request := volumeOn(r.Node1, name, "")
	request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
		Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot},
	}}
	return r.create(request)
}

func TestSnapshotCallsMeetTheRulesOfAVolumeThatHasMoved(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	snapshot := r.snapshot(id)
	r.moveTo(id, r.Node2)
	get := func() (*csi.GetSnapshotResponse, error) {
		return r.GetSnapshot(t.Context(), &csi.GetSnapshotRequest{SnapshotId: snapshot})
	}

	r.setRules(id, "snapshot-not-ready, error rpc=DeleteSnapshot message=before")
	r.wantError(r.deleteSnapshot(snapshot), codes.Internal, "before")
	if got, err := get(); err != nil || got.GetSnapshot().GetReadyToUse() || got.GetSnapshot().GetSourceVolumeId() != id {
		t.Errorf("got %v, %v", got, err)
	}
	r.setRules(id, "error rpc=DeleteSnapshot when=after message=after times=1")
	if again := r.snapshot(id); again != snapshot {
		t.Errorf("a repeated call made %s", again)
	}
	r.wantError(r.deleteSnapshot(snapshot), codes.Internal, "after")
	_, err := get()
	r.wantError(err, codes.NotFound, "")
	r.must(errors.Join(r.deleteSnapshot(snapshot), r.delete(id)))
	r.AwaitNothingLeft()
}

func TestUnfinishedCopiesFollowTheirSource(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", "error rpc=CreateSnapshot times=1"))
	clone := volumeOn(r.Node1, "clone", "error rpc=CreateVolume node=node1")
	clone.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
	_, err := r.CreateVolume(t.Context(), clone)
	r.wantError(err, codes.Internal, "")
	_, err = r.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{Name: "backup", SourceVolumeId: id})
	r.wantError(err, codes.Internal, "")

	data := r.fill(id, r.Node2, 1<<20)
	cloned, snapshot := r.create(clone), r.snapshot(id)
	r.must(r.delete(id))
	restored := r.restore("restored", snapshot)
	r.wantData(cloned, r.Node1, data)
	r.wantData(restored, r.Node1, data)
	r.must(errors.Join(r.delete(cloned), r.delete(restored), r.deleteSnapshot(snapshot)))
	r.AwaitNothingLeft()
}

func TestSnapshotsWhoseContentHasGoneAreCollected(t *testing.T) {
	r := newRig(t)
	const rules = "error rpc=CreateSnapshot,CreateVolumeGroupSnapshot when=after, error rpc=DeleteSnapshot,DeleteVolumeGroupSnapshot"
	first, second := r.create(volumeOn(r.Node1, "first", rules)), r.create(volumeOn(r.Node2, "second", rules))
	_, err := r.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
		Name: "backup", SourceVolumeId: first, Parameters: map[string]string{"csi.storage.k8s.io/volumesnapshotcontent/name": "gone"},
	})
	r.wantError(err, codes.Internal, "")
	_, err = r.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{
		Name: "group", SourceVolumeIds: []string{first, second}, Parameters: map[string]string{"csi.storage.k8s.io/volumegroupsnapshotcontent/name": "gone"},
	})
	r.wantError(err, codes.Internal, "")
	r.must(errors.Join(r.delete(first), r.delete(second)))
	r.StartSweeping()
	r.AwaitNothingLeft()
}

// The writer counts on the first volume and then on the second, so at any
// instant the second holds the same number or one less.
func TestGroupSnapshotKeepsWriteOrderAcrossNodes(t *testing.T) {
	r := newRig(t)
	defer r.AwaitNothingLeft()
	var ids []string
	var devices []*os.File
	for _, node := range []*routertest.Node{r.Node1, r.Node2} {
		id := r.create(volumeOn(node, node.Name, ""))
		r.must(r.attach(id, node))
		device, release := r.open(id, node)
		defer func() {
			release()
			r.retry(func() error { return errors.Join(r.detach(id, node), r.delete(id)) })
		}()
		ids, devices = append(ids, id), append(devices, device)
	}
	var rounds atomic.Int64
	writing, stop := context.WithCancel(t.Context())
	result := make(chan error)
	go func() {
		var err error
		for ; writing.Err() == nil && err == nil; rounds.Add(1) {
			err = errors.Join(increment(devices[0]), increment(devices[1]))
		}
		result <- err
	}()
	defer func() {
		stop()
		r.must(<-result)
	}()

	for i, rules := range []string{faults.None, "delay rpc=CreateVolumeGroupSnapshot time=100ms", "error rpc=CreateVolumeGroupSnapshot when=after times=1"} {
		for member := range ids {
			r.setRules(ids[member], rules)
			r.checkGroup(fmt.Sprint("group", i, member), ids)
			r.setRules(ids[member], faults.None)
		}
	}

	// While one member's rule hangs the call, the others are neither paused nor locked.
	r.setRules(ids[1], "hang rpc=CreateVolumeGroupSnapshot")
	hung := make(chan error)
	go func() {
		response, err := r.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: "hung", SourceVolumeIds: ids})
		if err == nil {
			_, err = r.DeleteVolumeGroupSnapshot(t.Context(), &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: response.GetGroupSnapshot().GetGroupSnapshotId()})
		}
		hung <- err
	}()
	before := rounds.Load()
	testenv.Eventually(t, "the writer to go on", func() bool { return rounds.Load() > before+100 })
	attached := make(chan error, 1)
	go func() { attached <- r.attach(ids[0], r.Node1) }()
	testenv.Eventually(t, "a call for the other member to end", func() bool { return len(attached) > 0 })
	r.must(<-attached)
	r.setRules(ids[1], faults.None)
	r.must(<-hung)
}

func (r *rig) checkGroup(name string, ids []string) {
	request := &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: ids}
	var response *csi.CreateVolumeGroupSnapshotResponse
	for range 2 { // The second time, the group exists.
		r.retry(func() (err error) {
			response, err = r.CreateVolumeGroupSnapshot(r.t.Context(), request)
			return err
		})
	}
	id := response.GetGroupSnapshot().GetGroupSnapshotId()
	got, err := r.GetVolumeGroupSnapshot(r.t.Context(), &csi.GetVolumeGroupSnapshotRequest{GroupSnapshotId: id})
	r.must(err)
	counts := map[string]uint64{}
	for _, snapshot := range got.GetGroupSnapshot().GetSnapshots() {
		restored := r.restore("restored-"+snapshot.GetSnapshotId(), snapshot.GetSnapshotId())
		r.use(restored, r.Node1, func(device *os.File) error {
			var count uint64
			err := binary.Read(device, binary.BigEndian, &count)
			counts[snapshot.GetSourceVolumeId()] = count
			return err
		})
		r.must(r.delete(restored))
	}
	if len(counts) != 2 || counts[ids[0]]-counts[ids[1]] > 1 {
		r.t.Errorf("%s holds the counts %v, which never existed together", name, counts)
	}
	_, err = r.DeleteVolumeGroupSnapshot(r.t.Context(), &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id})
	r.must(err)
}
