package faults

import (
	"context"

	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "stuck-unpublish",
		Section:  MountReports,
		Summary:  "Something holds the pod's mount, so the real unmount fails and the deleted pod stays.",
		Symptom:  Symptom{KubeletLog, "target is busy"},
		Provoked: ByPodDeletion,
		Heals:    healsAtRetry,
		Call: &CallHooks{
			On:   on(NodeUnpublishVolume),
			When: knownTarget,
			Strike: func(ctx context.Context, c *Call) (proto.Message, error) {
				held, err := c.Volume.Mounts.HoldTarget(c.Target())
				if err != nil {
					return nil, err
				}
				err = c.Volume.Mounts.RunUmount(c.Target())
				held.Close()
				if err != nil {
					return nil, err
				}
				return c.Work(ctx)
			},
		},
	})
}
