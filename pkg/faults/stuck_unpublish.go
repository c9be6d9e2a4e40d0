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
		Call:     &CallHooks{On: on(NodeUnpublishVolume), When: knownTarget, Strike: unmountBusyTarget},
		Undo: func(_ context.Context, s Env, record UndoRecord) error {
			s.Volume.Mounts.ReleaseTarget(record.Target, s.Rule.String())
			return nil
		},
		Redo: func(_ context.Context, s Env, record UndoRecord) error {
			return s.Volume.Mounts.HoldTarget(record.Target, s.Rule.String())
		},
	})
}

// unmountBusyTarget leaves the target held, so that an umount by hand fails too.
func unmountBusyTarget(ctx context.Context, c *Call) (proto.Message, error) {
	if err := c.recordOnce(c.Target()); err != nil {
		return nil, err
	}
	if err := c.Volume.Mounts.HoldTarget(c.Target(), c.Rule.String()); err != nil {
		return nil, err
	}
	// The driver's own unmount would first wait for the holder to let go.
	if err := c.Volume.Mounts.RunUmount(c.Target()); err != nil {
		return nil, err
	}
	c.NoEffect = true // Nothing was mounted, as after `umount --lazy`.
	return c.Work(ctx)
}

// recordOnce stores an undo record that only names a target, unless there is one.
func (s Env) recordOnce(target string) error {
	if _, recorded := s.UndoLog.Lookup(target); recorded {
		return nil
	}
	return s.UndoLog.Record(UndoRecord{Target: target})
}
