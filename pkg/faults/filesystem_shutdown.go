package faults

import (
	"context"
	"time"
)

func init() {
	register(Fault{
		Name:    "filesystem-shutdown",
		Section: RunningPod,
		Summary: "The filesystem stops, once, and the process lives on with every call failing. " +
			"Data that was synced stays, and the rest is gone.",
		Symptom:     Symptom{InPod, "Input/output error"},
		Provoked:    ByRunningPod,
		Healing:     WithNewPod,
		Heals:       healsAtMount,
		Destructive: true,
		Once:        true,
		Needs:       Needs{Filesystem: true},
		Damage: &Damage{
			While:   WhilePublished,
			Instant: true,
			Apply:   func(_ context.Context, s Env) (time.Duration, error) { return 0, s.Volume.Device.ShutDown() },
		},
		Undo: restoreDevice,
	})
}
