package scenario

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// arrangeLayers sees to it, before the first step, that each claim has the layers that its rules will need.
func (p *player) arrangeLayers(ctx context.Context, steps []Step) error {
	ctx, cancel := context.WithTimeout(ctx, 2*stepTimeout) // for a pod to go, and for the next to come
	defer cancel()
	var needed []faults.Rule
	var claims []corev1.PersistentVolumeClaim
	for _, step := range steps {
		rules := slices.DeleteFunc(step.rules(), func(rule faults.Rule) bool { return pods.GapForLayer(rule.Fault) == pods.NoGap })
		var more []corev1.PersistentVolumeClaim
		var err error
		switch {
		case len(rules) == 0:
		case p.job.OwnsNamespace():
			err = p.orderLayers(ctx, step, rules)
		default:
			more, err = p.claims(ctx, step)
			needed, claims = append(needed, rules...), append(claims, more...)
		}
		if err != nil {
			return err
		}
	}
	if len(needed) == 0 {
		return nil
	}
	// All at once, since a pod that is replaced for one layer would lose another.
	return p.addLayers(ctx, slices.Compact(slices.Sorted(slices.Values(namesOf(claims)))), needed)
}

// orderLayers gives the first pod its layers, at no cost, by rules on the Namespace that never fire.
func (p *player) orderLayers(ctx context.Context, step Step, rules []faults.Rule) error {
	for i, rule := range rules {
		rules[i] = rule.Dormant()
	}
	dormant, err := p.onNamespace(step, rules)
	if err != nil {
		return err
	}
	for _, in := range dormant {
		if _, err := p.box.Faults.Inject(ctx, in.target, in.rule.String()); err != nil {
			return err
		}
	}
	return nil
}

// addLayers replaces the running pods that lack a layer, and has the runner take it away in the end.
func (p *player) addLayers(ctx context.Context, claims []string, rules []faults.Rule) error {
	p.announce("arrange a layer")
	var targets faulttest.Group
	for _, claim := range claims {
		targets = append(targets, faulttest.Claim(p.box.Namespace, claim))
	}
	before := p.watch.pods()
	err := p.box.Faults.AddLayers(ctx, targets, faults.Format(rules))
	for _, pod := range before {
		i := slices.IndexFunc(claims, func(claim string) bool { return pods.Uses(*pod, claim) })
		if i >= 0 && !slices.ContainsFunc(p.watch.pods(), isLive(pod.UID)) {
			p.runner.noteLayer(p.box.Namespace, claims[i])
		}
	}
	if errors.Is(err, faulttest.ErrRefused) {
		return &UnsuitableError{Needs: "a layer: " + err.Error()}
	}
	return err
}

func (r *Runner) noteLayer(namespace, claim string) {
	r.locked(func() {
		if r.layered == nil {
			r.layered = map[string][]string{}
		}
		if !slices.Contains(r.layered[namespace], claim) {
			r.layered[namespace] = append(r.layered[namespace], claim)
		}
	})
}
