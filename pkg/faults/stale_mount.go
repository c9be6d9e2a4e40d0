package faults

import (
	"context"
	"time"
)

func init() {
	register(Fault{
		Name:     "stale-mount",
		Section:  FileLayer,
		Summary:  "The mount's connection is aborted, as when a FUSE driver dies.",
		Symptom:  Symptom{InPod, "Transport endpoint is not connected"},
		Provoked: ByRunningPod,
		Healing:  WithNewPod,
		Heals:    healsAtMount,
		Needs:    Needs{FileLayer: true},
		Damage: &Damage{
			While: WhilePublished,
			Apply: func(_ context.Context, s Env) (time.Duration, error) { return 0, s.Volume.Layer.AbortLayer() },
		},
		Undo: awaitRemount,
	})
}
