package faults

import (
	"context"
	"time"
)

func init() {
	register(Fault{
		Name:     "extra-mount-ref",
		Section:  Reported,
		Summary:  "The staged filesystem is mounted a second time, so kubelet will not unstage it and it is never detached.",
		Symptom:  Symptom{KubeletLog, "is still mounted by other references"},
		Provoked: ByRunningPod,
		Heals:    "The driver removes the second mount, and kubelet's next attempt unstages the volume.",
		Needs:    Needs{Staging: true},
		Damage: &Damage{
			While: WhileStaged,
			Apply: func(_ context.Context, s Env) (time.Duration, error) { return 0, s.Volume.Mounts.SetExtraMount(true) },
		},
		Undo: func(_ context.Context, s Env, _ UndoRecord) error { return s.Volume.Mounts.SetExtraMount(false) },
	})
}
