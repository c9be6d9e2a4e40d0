package router_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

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
	go func() { hung <- r.takeAndDelete(t.Context(), "hung", ids) }()
	r.awaitFired(ids[1])
	before := rounds.Load()
	testenv.Eventually(t, "the writer to go on", func() bool { return rounds.Load() > before+100 })
	r.wantUnlocked(ids[0], r.Node1)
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
	r.must(r.deleteGroup(r.t.Context(), response))
}

// If the nodes gave their locks to different groups, those would wait for each other.
func TestGroupSnapshotsOfTheSameVolumesAtOnceAllSucceed(t *testing.T) {
	r := newRig(t)
	ids := []string{r.create(volumeOn(r.Node1, "first", "")), r.create(volumeOn(r.Node2, "second", ""))}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var backups errgroup.Group
	backups.SetLimit(8)
	for i := range 80 {
		backups.Go(func() error { return r.takeAndDelete(ctx, fmt.Sprint("group", i), ids) })
	}
	r.must(backups.Wait())
	r.must(errors.Join(r.delete(ids[0]), r.delete(ids[1])))
	r.AwaitNothingLeft()
}

func TestSnapshotCallThatHangsOnItsHolderKeepsNoLockOnTheWay(t *testing.T) {
	r := newRig(t)
	moved, stayed := r.create(volumeOn(r.Node1, "moved", "")), r.create(volumeOn(r.Node1, "stayed", "hang rpc=DeleteVolumeGroupSnapshot"))
	response, err := r.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{Name: "group", SourceVolumeIds: []string{moved, stayed}})
	r.must(err)
	r.moveTo(moved, r.Node2)

	hung := make(chan error, 1)
	go func() { hung <- r.deleteGroup(t.Context(), response) }()
	r.awaitFired(stayed)
	r.wantUnlocked(moved, r.Node2)
	r.setRules(stayed, faults.None)
	r.must(errors.Join(<-hung, r.detach(moved, r.Node2), r.delete(moved), r.delete(stayed)))
	r.AwaitNothingLeft()
}

func TestGroupSnapshotIsTakenAgainIfAVolumeMovesWhileItHangs(t *testing.T) {
	r := newRig(t)
	moving, hanging := r.create(volumeOn(r.Node1, "moving", "")), r.create(volumeOn(r.Node2, "hanging", "hang rpc=CreateVolumeGroupSnapshot"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	hung := make(chan error, 1)
	go func() { hung <- r.takeAndDelete(ctx, "group", []string{moving, hanging}) }()
	r.awaitFired(hanging)
	r.moveTo(moving, r.Node2)
	r.setRules(hanging, faults.None)
	// The call goes on by itself if it reached the first node after the move.
	if err := <-hung; err != nil {
		r.wantError(err, codes.Aborted, "moved during the call")
	}
	r.must(errors.Join(r.takeAndDelete(ctx, "group", []string{moving, hanging}), r.delete(moving), r.delete(hanging)))
	r.AwaitNothingLeft()
}

func (r *rig) deleteGroup(ctx context.Context, created *csi.CreateVolumeGroupSnapshotResponse) error {
	_, err := r.DeleteVolumeGroupSnapshot(ctx, &csi.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: created.GetGroupSnapshot().GetGroupSnapshotId()})
	return err
}

// takeAndDelete is the whole life of a group snapshot.
func (r *rig) takeAndDelete(ctx context.Context, name string, ids []string) error {
	response, err := r.CreateVolumeGroupSnapshot(ctx, &csi.CreateVolumeGroupSnapshotRequest{Name: name, SourceVolumeIds: ids})
	if err != nil {
		return err
	}
	return r.deleteGroup(ctx, response)
}

func (r *rig) awaitFired(id string) {
	r.t.Helper()
	testenv.Eventually(r.t, "the rule to fire", func() bool {
		response, err := r.ControllerGetVolume(r.t.Context(), &csi.ControllerGetVolumeRequest{VolumeId: id})
		r.must(err)
		status, err := faults.ParseStatus(response.GetVolume().GetVolumeContext()[faults.StatusKey])
		r.must(err)
		return slices.ContainsFunc(status.Rules, func(rule faults.RuleStatus) bool { return rule.State != faults.Done && rule.Fired > 0 })
	})
}

// wantUnlocked attaches a volume, which takes its lock.
func (r *rig) wantUnlocked(id string, node *routertest.Node) {
	r.t.Helper()
	attached := make(chan error, 1)
	go func() { attached <- r.attach(id, node) }()
	testenv.Eventually(r.t, "a call that needs the volume's lock to end", func() bool { return len(attached) > 0 })
	r.must(<-attached)
}
