package faults

import (
	"context"

	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "private-mount",
		Section:  MountReports,
		Summary:  "The pod's mount is made private on the node, so a container that sets `mountPropagation` cannot start.",
		Symptom:  Symptom{PodEvent, "but it is not a shared or slave mount"},
		Provoked: ByNewPod,
		Heals:    "The mount is made shared again. So it is by `mount --make-rshared` on the node.",
		Note:     "shows only for a new pod that sets mountPropagation",
		Needs:    Needs{Filesystem: true},
		Call: &CallHooks{
			On:      on(NodePublishVolume),
			When:    newTarget,
			Lasting: true,
			Strike: func(ctx context.Context, c *Call) (proto.Message, error) {
				c.NoEffect = true // Until there is a mount, which another rule may fail or skip.
				if err := c.UndoLog.Record(UndoRecord{Target: c.Target()}); err != nil {
					return nil, err
				}
				response, err := c.Work(ctx)
				if err != nil || !knownTarget(c) {
					return response, err
				}
				err = c.Volume.Mounts.SetPrivate(c.Target(), true)
				c.NoEffect = err != nil
				return response, err
			},
		},
		Undo: func(_ context.Context, s Env, m UndoRecord) error { return s.Volume.Mounts.SetPrivate(m.Target, false) },
	})
}
