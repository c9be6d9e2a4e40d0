package router_test

import (
	"errors"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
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

func TestSnapshotCallsObeyTheRulesOfAVolumeThatHasMoved(t *testing.T) {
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

func TestSnapshotsWhoseContentHasGoneAreDeleted(t *testing.T) {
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
