package faults

import (
	"context"
	"syscall"
)

func init() {
	register(Fault{
		Name:     "hung-io",
		Section:  FileLayer,
		Summary:  "File operations block until the rule heals. A signal still ends the caller.",
		Options:  []Option{opOption.Option, pathOption.Option},
		Symptom:  Symptom{Where: InPod},
		Provoked: ByFileActivity,
		Heals:    "Blocked operations go ahead at once.",
		Needs:    Needs{FileLayer: true},
		File: &FileHooks{
			On:    chosenCalls,
			Holds: true,
			When:  chosenCall,
			Strike: func(ctx context.Context, s FileFiring, _ FileRequest, effect *FileEffect) {
				// The kernel tells of the first signal only. To sit that one out would
				// leave the caller deaf to SIGKILL.
				if s.block(ctx); ctx.Err() != nil {
					effect.Errno = syscall.EINTR
				}
			},
		},
	})
}
