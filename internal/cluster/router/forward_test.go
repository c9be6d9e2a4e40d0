package router_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// volumeCall is a call about the volume id, which then undoes what it made.
type volumeCall func(ctx context.Context, r *rig, id, other string) error

var volumeCalls = map[faults.RPC]volumeCall{
	faults.ControllerGetVolume: func(ctx context.Context, r *rig, id, _ string) error {
		_, err := r.ControllerGetVolume(ctx, &csi.ControllerGetVolumeRequest{VolumeId: id})
		return err
	},
	faults.ControllerExpandVolume: func(ctx context.Context, r *rig, id, _ string) error {
		_, err := r.ControllerExpandVolume(ctx, &csi.ControllerExpandVolumeRequest{VolumeId: id, CapacityRange: &csi.CapacityRange{RequiredBytes: 3 << 30}})
		return err
	},
	faults.ControllerPublishVolume: func(ctx context.Context, r *rig, id, _ string) error {
		return errors.Join(r.attachWithin(ctx, id, r.Node1), r.detach(id, r.Node1))
	},
	faults.CreateVolume: func(ctx context.Context, r *rig, id, _ string) error {
		request := volumeOn(nil, "clone", "")
		request.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: id}}}
		response, err := r.CreateVolume(ctx, request)
		if err != nil {
			return err
		}
		return r.delete(response.GetVolume().GetVolumeId())
	},
	faults.CreateSnapshot: func(ctx context.Context, r *rig, id, _ string) error {
		response, err := r.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{Name: "snapshot", SourceVolumeId: id})
		if err != nil {
			return err
		}
		return r.deleteSnapshot(response.GetSnapshot().GetSnapshotId())
	},
	faults.CreateVolumeGroupSnapshot: func(ctx context.Context, r *rig, id, other string) error {
		return r.takeAndDelete(ctx, "group", []string{id, other})
	},
}

func TestCallFollowsAVolumeWhoseMoveOvertakesIt(t *testing.T) {
	for rpc, call := range volumeCalls {
		steps := []routertest.Step{routertest.Step("before " + rpc)}
		if rpc == faults.CreateVolume || rpc == faults.CreateSnapshot || rpc == faults.CreateVolumeGroupSnapshot {
			steps = append(steps, "after Create")
		}
		for _, step := range steps {
			for _, moves := range []int{1, 2} {
				t.Run(fmt.Sprintf("%s/%d moves %s", rpc, moves, step), func(t *testing.T) { newRig(t).overtake(call, step, moves) })
			}
		}
	}
}

// overtake holds a call at a step while its volume moves away, and with a second move back.
func (r *rig) overtake(call volumeCall, step routertest.Step, moves int) {
	id, other := r.create(volumeOn(r.Node1, "moving", "")), r.create(volumeOn(r.Node2, "other", ""))
	err := r.moveDuring(func(ctx context.Context) error { return call(ctx, r, id, other) }, step, id, []*routertest.Node{r.Node2, r.Node1}[:moves]...)
	r.must(errors.Join(err, r.delete(id), r.delete(other)))
	r.AwaitNothingLeft()
}

// moveDuring holds a call at a step, moves a volume to each node in turn, and returns the call's result.
func (r *rig) moveDuring(call func(context.Context) error, step routertest.Step, id string, nodes ...*routertest.Node) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Minute)
	defer cancel()
	var begun atomic.Bool
	held, result := make(chan struct{}), make(chan error, 1)
	moving, moved := context.WithCancel(ctx)
	defer moved()
	r.OnStep(func(reached routertest.Step) {
		if reached != step {
			return
		}
		if begun.CompareAndSwap(false, true) {
			close(held)
		} else if step == "before ControllerPublishVolume" {
			return // This is the move's own call.
		}
		<-moving.Done()
	})
	go func() { result <- call(ctx) }()
	<-held
	for _, node := range nodes {
		r.moveTo(id, node)
		r.awaitOneCopy(id)
	}
	moved()
	return <-result
}

func TestRepeatedCreateMakesNoCopyBehindAMove(t *testing.T) {
	r := newRig(t)
	request := volumeOn(r.Node1, "data", "")
	id := r.create(request)
	data := r.fill(id, r.Node1, 4096)
	r.must(r.moveDuring(func(ctx context.Context) error {
		_, err := r.CreateVolume(ctx, request)
		return err
	}, "before CreateVolume", id, r.Node2))
	if files := r.Node1.Files(); len(files) > 0 {
		t.Errorf("the node that the volume left has %v", files)
	}
	r.wantData(id, r.Node2, data)
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestRepeatedCreateMakesAgainWhatItsNodeHasLost(t *testing.T) {
	r := newRig(t)
	request := volumeOn(r.Node1, "data", "")
	id := r.create(request)
	_, err := csi.NewControllerClient(r.Dial(r.Node1.Endpoint())).DeleteVolume(t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
	r.must(err)
	r.create(request)
	r.wantData(id, r.Node1, make([]byte, 4096))
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestInjectedNotFoundReachesItsCallerAndCountsOnce(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", "error rpc=ControllerPublishVolume code=NotFound times=2"))
	for _, node := range []*routertest.Node{r.Node2, r.Node1} {
		r.wantError(r.attach(id, node), codes.NotFound, "")
	}
	r.moveTo(id, r.Node2)
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}
