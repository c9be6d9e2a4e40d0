package faults

import (
	"context"
	"time"
)

const healsAtMount = "At the next mount: replace the pod."

func init() {
	register(Fault{
		Name:  "disk-failure",
		Group: RunningPod,
		Summary: "The device fails every request: reads that miss the cache get EIO, and so do writes when they are flushed. " +
			"A raw block volume has size zero, as a disk that was pulled out has: reads find its end, and writes get ENOSPC.",
		Symptom: Symptom{InPod, "Input/output error"},
		Heals:   "In place, or at the next mount if the filesystem gave up.",
		Damage: &Damage{
			Needs: NeedsPublished,
			Apply: func(_ context.Context, s Scene) (time.Duration, error) { return 0, s.Volume.SetDeviceFailed(true) },
		},
		Undo: restoreDevice,
	})

	register(Fault{
		Name:    "read-only",
		Group:   RunningPod,
		Summary: "The filesystem meets an error and turns read-only, even for files that are open.",
		Symptom: Symptom{InPod, "Read-only file system"},
		Heals:   healsAtMount,
		Fits:    needsExt4("XFS shuts down rather than turn read-only: use power-loss or disk-failure"),
		Damage: &Damage{
			Needs: NeedsPublished,
			Apply: func(_ context.Context, s Scene) (time.Duration, error) { return 0, s.Volume.TurnReadOnly() },
		},
		Undo: awaitRemount,
	})

	register(Fault{
		Name:        "power-loss",
		Group:       RunningPod,
		Summary:     "The filesystem stops dead, once. Data that was synced stays, and the rest is gone.",
		Symptom:     Symptom{InPod, "Input/output error"},
		Heals:       healsAtMount,
		Destructive: true,
		Once:        true,
		Fits:        needsFilesystem,
		Damage: &Damage{
			Needs:   NeedsPublished,
			Instant: true,
			Apply:   func(_ context.Context, s Scene) (time.Duration, error) { return 0, s.Volume.CutPower() },
		},
		Undo: restoreDevice,
	})
}

// restoreDevice is Fault.Undo for damage to the device, which its filesystem may
// not have survived.
func restoreDevice(ctx context.Context, s Scene, m Mark) error {
	if err := s.Volume.SetDeviceFailed(false); err != nil {
		return err
	}
	return awaitRemount(ctx, s, m)
}

// awaitRemount is Fault.Undo for damage that only a fresh mount clears. The
// driver makes one for the first pod after the last has gone.
func awaitRemount(_ context.Context, s Scene, _ Mark) error {
	if len(s.Volume.Targets()) > 0 && s.Volume.Failed() {
		return ErrAwaitingRemount
	}
	return nil
}
