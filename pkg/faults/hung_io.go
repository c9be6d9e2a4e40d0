package faults

import (
	"context"
	"syscall"
)

func init() {
	register(Fault{
		Name:     "hung-io",
		Section:  FileLayer,
		Summary:  "File operations block until the rule heals. Only a signal that kills the caller ends the wait.",
		Options:  []Option{opOption.Option, pathOption.Option},
		Symptom:  Symptom{Where: InPod},
		Provoked: ByFileActivity,
		Heals:    "Blocked operations go ahead at once.",
		Needs:    Needs{FileLayer: true},
		File: &FileHooks{
			On:    chosenCalls,
			Holds: true,
			Strike: func(ctx context.Context, s LayerFiring, _ FileRequest, effect *FileEffect) {
				s.block(ctx)
				if ctx.Err() != nil { // The caller is being killed, and will not see this.
					effect.Errno = syscall.EINTR
				}
			},
		},
	})
}
