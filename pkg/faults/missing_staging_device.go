package faults

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "missing-staging-device",
		Section:  MountReports,
		Summary:  "The volume attaches and stage answers OK, but nothing is mounted, so the real bind mount fails.",
		Symptom:  Symptom{PodEvent, "mount failed: exit status 32…special device … does not exist"},
		Provoked: ByNewPod,
		Heals:    "The driver stages the volume itself, since kubelet will not ask again.",
		Needs:    Needs{Staging: true},
		Call: &CallHooks{
			On:     on(NodePublishVolume),
			When:   newTarget,
			Strike: bindMissingStaging,
			Also:   map[RPC]Handler{NodeStageVolume: stageNothing},
		},
	})
}

func stageNothing(ctx context.Context, c *Call) (proto.Message, error) {
	if c.Volume.State.Staged() || !c.Volume.State.Attached() {
		return c.Work(ctx)
	}
	_ = c.Volume.Mounts.RemoveStagingDirectory(c.Request.(*csi.NodeStageVolumeRequest).GetStagingTargetPath()) // The publish tries again.
	return c.skip()
}

func bindMissingStaging(_ context.Context, c *Call) (proto.Message, error) {
	publish := c.Request.(*csi.NodePublishVolumeRequest)
	staging := publish.GetStagingTargetPath()
	if c.Volume.State.Staged() {
		if err := c.UndoLog.Defer(&csi.NodeStageVolumeRequest{
			VolumeId: publish.GetVolumeId(), StagingTargetPath: staging, VolumeCapability: publish.GetVolumeCapability(),
		}); err != nil {
			return nil, err
		}
		if err := c.Volume.Mounts.DropStaging(); err != nil {
			return nil, err
		}
	}
	if err := c.Volume.Mounts.RemoveStagingDirectory(staging); err != nil {
		return nil, err
	}
	return nil, c.Volume.Mounts.BindBlindly(staging, c.Target())
}
