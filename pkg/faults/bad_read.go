package faults

import "context"

func init() {
	register(Fault{
		Name:     "bad-read",
		Section:  FileLayer,
		Summary:  "Reads return every bit inverted, with no error. The disk is untouched.",
		Options:  []Option{pathOption.Option},
		Symptom:  Symptom{Where: InPod},
		Provoked: ByFileActivity,
		Trials:   []Trial{{Misleads: true}},
		Heals:    healsForOpenFiles,
		Needs:    Needs{FileLayer: true},
		File: &FileHooks{
			On:     func(Rule) FileChances { return FileChances{Transfers: NewFileOpSet(OpRead)} },
			Strike: func(_ context.Context, _ LayerFiring, _ FileRequest, effect *FileEffect) { effect.Corrupt = true },
		},
	})
}
