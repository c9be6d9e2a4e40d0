package engine

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Parameters are those of a class, or an inline volume's attributes. The engine reads
// faults.RulesKey and the key of each faults.LayerKind.
type Parameters map[string]string

// Check refuses invalid rules, even while an annotation overrides them.
func (p Parameters) Check() error {
	if _, err := faults.Parse(p[faults.RulesKey]); err != nil {
		return invalidRules(faults.FromParameters, err)
	}
	return nil
}

// Introduce gives a reservation its objects and parameters, ahead of a call that may
// create it. It changes nothing of a volume that has been created. It fails if the
// parameters are invalid.
func (e *Engine) Introduce(id VolumeID, ref Ref, parameters Parameters) error {
	v, err := e.volume(id)
	if err != nil || v.volume.Created() {
		return cmp.Or(err, parameters.Check())
	}
	v.locked(func() {
		v.lastAttempt = e.Clock.Now()
		if v.Ref == (Ref{}) {
			v.Ref = ref
		}
		v.setLocked(faults.FromParameters, nil, "")
		v.setParametersLocked(parameters)
	})
	if err := cmp.Or(v.save(), parameters.Check()); err != nil {
		v.wakeAfter(0) // No call follows, to report the status and to set the reservation's timer.
		return err
	}
	return nil
}

// ChangesRules reports whether new parameters would change the rules in force. They
// do not while an annotation overrides them.
func (e *Engine) ChangesRules(ctx context.Context, id VolumeID, parameters Parameters) bool {
	text, set := parameters[faults.RulesKey]
	v, err := e.volume(id)
	if !set || err != nil {
		return false
	}
	v.refresh(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	before := faults.Resolve(v.Settings)
	after := faults.Resolve(with(maps.Clone(v.Settings), faults.FromParameters, faults.Setting{Text: text}))
	return before.Source != after.Source || before.Text != after.Text ||
		!slices.EqualFunc(before.Rules, after.Rules, func(a, b faults.SourcedRule) bool { return a.String() == b.String() })
}

// SetParameters changes those that are given. The new rules are in force when it returns.
func (e *Engine) SetParameters(ctx context.Context, id VolumeID, parameters Parameters) error {
	v, err := e.volume(id)
	if err != nil {
		return err
	}
	v.locked(func() { v.setParametersLocked(parameters) })
	err = v.save()
	v.prepare(ctx)
	v.reconcile(context.WithoutCancel(ctx))
	v.finishJobs(ctx)
	return err
}

func (v *volumeRules) setParametersLocked(parameters Parameters) {
	if text, set := parameters[faults.RulesKey]; set {
		v.setLocked(faults.FromParameters, &faults.Setting{Text: text}, "")
	}
	for _, kind := range faults.LayerKinds() {
		if text, set := parameters[kind.Key()]; set {
			*v.alwaysLayer(kind), _ = faults.ParseLayerParameter(text) // Validation has refused bad text.
		}
	}
	v.settingsChangedLocked()
}
