package faults

import (
	"context"
	"fmt"
	"time"
)

const (
	// mostInodesToFill bounds the work, and the room that it takes on the node.
	mostInodesToFill = 1 << 20
	// refillInterval is how soon the inodes of files that the pod deletes are taken too.
	refillInterval = 250 * time.Millisecond
)

func init() {
	register(Fault{
		Name:     "inodes-full",
		Section:  RunningPod,
		Summary:  "Empty files use up every inode, so no file can be made though `df` shows free space.",
		Symptom:  Symptom{InPod, "No space left on device"},
		Provoked: ByRunningPod,
		Heals:    "In place.",
		Needs:    Needs{NotXFS: "XFS makes inodes as it needs them: use disk-full"},
		OnDisk:   true,
		Damage: &Damage{
			While: WhilePublished,
			Slow:  true,
			Blocked: func(_ context.Context, s Env) error {
				free, err := s.Volume.Space.FreeInodes()
				if free > mostInodesToFill {
					return fmt.Errorf("the volume has more than %d free inodes: use a smaller one", mostInodesToFill)
				}
				return err
			},
			Apply: func(ctx context.Context, s Env) (time.Duration, error) {
				return refillInterval, s.Volume.Space.HoardInodes(ctx, s.UndoLog)
			},
		},
		Undo: func(ctx context.Context, s Env, record UndoRecord) error {
			err := s.Volume.Space.ReleaseInodes(ctx, record)
			if state := s.Volume.State; err != nil && (state.Shape().Filesystem == RawBlock || !state.Staged() || state.Failed()) {
				return ErrAwaitingRemount // Only a working mount can remove them.
			}
			return err
		},
	})
}
