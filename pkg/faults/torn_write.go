package faults

import "context"

func init() {
	register(Fault{
		Name:        "torn-write",
		Section:     FileLayer,
		Summary:     "The first half of one write reaches the disk, and then the power goes, as under `power-loss`.",
		Options:     []Option{pathOption.Option},
		Symptom:     killedSymptom,
		Provoked:    ByFileActivity,
		Heals:       healsAfterCut,
		Destructive: true,
		Once:        true,
		Needs:       Needs{FileLayer: true},
		File: &FileHooks{
			On:     func(Rule) FileChances { return FileChances{Transfers: NewFileOpSet(OpWrite), MoreThan: 1} },
			Strike: func(_ context.Context, _ LayerFiring, _ FileRequest, effect *FileEffect) { effect.Tear = func() {} },
			Finish: func(_ context.Context, s Env) error { return cutPower(s) },
		},
		Undo: restorePower,
	})
}
