package faults

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "device-not-found",
		Section:  Reported,
		Summary:  "Attach answers OK with no device, so stage cannot find it.",
		Symptom:  Symptom{PodEvent, "failed to find device path"},
		Provoked: ByNewMount,
		Heals:    "The driver attaches the device, and kubelet's next attempt finds it.",
		Call: &CallHooks{
			On:     on(NodeStageVolume),
			When:   func(c *Call) bool { return !c.Volume.State.Staged() && len(c.Volume.State.Targets()) == 0 },
			Strike: stageWithoutDevice,
			Also: map[RPC]Handler{ControllerPublishVolume: func(ctx context.Context, c *Call) (proto.Message, error) {
				if c.Volume.State.Attached() {
					return c.Work(ctx)
				}
				return c.skip()
			}},
		},
	})

	register(Fault{
		Name:     "device-busy",
		Section:  Reported,
		Summary:  "Something holds the device exclusively, so the real mount fails.",
		Symptom:  Symptom{PodEvent, "already mounted or mount point busy"},
		Provoked: ByNewMount,
		Heals:    healsAtRetry,
		Needs:    Needs{Filesystem: true},
		Call: &CallHooks{
			On:   on(NodeStageVolume),
			When: readyToStage,
			Strike: func(ctx context.Context, c *Call) (proto.Message, error) {
				held, err := c.Volume.Device.HoldDevice()
				return c.whileHolding(ctx, held, err)
			},
		},
	})
}

// stageWithoutDevice takes the device away if the rule came after the attach.
func stageWithoutDevice(ctx context.Context, c *Call) (proto.Message, error) {
	if c.Volume.State.Attached() {
		stage := c.Request.(*csi.NodeStageVolumeRequest)
		if err := c.UndoLog.Defer(&csi.ControllerPublishVolumeRequest{
			VolumeId: stage.GetVolumeId(), NodeId: c.Node.Name(), VolumeCapability: stage.GetVolumeCapability(),
		}); err != nil {
			return nil, err
		}
		if err := c.Volume.Device.Detach(); err != nil {
			return nil, err
		}
	}
	return c.Work(ctx)
}
