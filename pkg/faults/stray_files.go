package faults

import (
	"context"

	"google.golang.org/protobuf/proto"
)

func init() {
	register(Fault{
		Name:     "stray-files",
		Section:  Reported,
		Summary:  "A file lies under the pod's mount, so its directory cannot be removed and the deleted pod stays.",
		Symptom:  Symptom{KubeletLog, "directory not empty"},
		Provoked: ByPodDeletion,
		Heals:    "The driver removes the file, and kubelet's next attempt succeeds.",
		Needs:    Needs{Filesystem: true},
		Call: &CallHooks{
			On:   on(NodeUnpublishVolume),
			When: knownTarget,
			Strike: func(ctx context.Context, c *Call) (proto.Message, error) {
				if err := c.UndoLog.Record(UndoRecord{Target: c.Target()}); err != nil {
					return nil, err
				}
				if err := c.Volume.Mounts.SetStrayFile(c.Target(), true); err != nil {
					return nil, err
				}
				return c.Work(ctx)
			},
		},
		Undo: func(_ context.Context, s Env, m UndoRecord) error {
			return s.Volume.Mounts.SetStrayFile(m.Target, false)
		},
	})
}
