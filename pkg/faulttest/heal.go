package faulttest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// filter picks rules. A nil filter picks them all, and invalid text too.
type filter func(faults.Rule) bool

func (f filter) picks(status faults.RuleStatus) bool {
	rules, err := faults.Parse(status.Rule)
	return f == nil || err == nil && len(rules) == 1 && f(rules[0])
}

func named(faultNames ...string) (filter, error) {
	if len(faultNames) == 0 {
		return nil, nil
	}
	picked := map[*faults.Fault]bool{}
	for _, name := range faultNames {
		fault, err := faults.Lookup(name)
		if err != nil {
			return nil, err
		}
		picked[fault] = true
	}
	return func(rule faults.Rule) bool { return picked[rule.Fault] }, nil
}

// Healing is the outcome of Heal or HealAll.
type Healing struct {
	// Changed lists the objects whose rules were changed.
	Changed []Target `json:"changed"`
	// AwaitingRemount has the rules whose damage lasts until the pod is replaced.
	AwaitingRemount []Report `json:"awaitingRemount,omitempty"`
}

// Heal removes the target's rules, or only those of the named faults, and
// returns once their damage is undone. Inherited rules are overridden on the
// target, and go on striking other claims.
func (c *Client) Heal(ctx context.Context, target Target, fault ...string) (Healing, error) {
	which, err := named(fault...)
	if err != nil {
		return Healing{}, err
	}
	all, err := c.begin(ctx)
	if err != nil {
		return Healing{}, err
	}
	return c.remove(ctx, all, target, which)
}

func (c *Client) remove(ctx context.Context, all classes, target Target, which filter) (Healing, error) {
	load := func(ctx context.Context) ([]*subject, error) {
		subjects, err := c.one(target)(ctx)
		return reachedBy(target, subjects), err
	}
	if subjects, err := load(ctx); err != nil {
		return Healing{}, err
	} else if err := all.checkOurs(subjects[0]); err != nil && !holdsRules(all.current(subjects[0], 0)) {
		return Healing{}, err
	}
	// Weakest first, so that removing one annotation never uncovers another's rules.
	passes := []pass{{kind: faults.FromClaim}, {kind: faults.FromVolume}}
	if target.Kind == faults.FromNamespace || target.Kind == faults.FromNode {
		passes = []pass{{kind: target.Kind}}
	}
	return c.heal(ctx, all, load, which, passes)
}

// HealAll removes every rule in the scope, and returns once the damage is undone.
func (c *Client) HealAll(ctx context.Context, scope Scope) (Healing, error) {
	all, err := c.begin(ctx)
	if err != nil {
		return Healing{}, err
	}
	hasParameterRules := func(s *subject) bool {
		text, _ := all.parameterRules(s)
		return holdsRules(text)
	}
	// In this order, removing one annotation never uncovers other rules.
	return c.heal(ctx, all, c.many(scope), nil, []pass{
		{kind: faults.FromNode},
		{kind: faults.FromClaim, only: hasParameterRules},
		{kind: faults.FromNamespace},
		{kind: faults.FromClaim},
		{kind: faults.FromVolume},
	})
}

// pass removes rules from the objects of one kind.
type pass struct {
	kind faults.Source
	only func(*subject) bool // nil for all
}

func (p pass) covers(s *subject) bool {
	// A namespace is a layer of each of its claims, but must be written once.
	return s.index(p.kind) >= 0 && (p.kind != faults.FromNamespace || s.claim == nil) && (p.only == nil || p.only(s))
}

func (c *Client) heal(ctx context.Context, all classes, load loader, which filter, passes []pass) (Healing, error) {
	load = orNone(load)
	changed := map[Target]bool{}
	for _, p := range passes {
		targets, err := c.rewrite(ctx, load, len(changed) == 0, func(subjects []*subject) (edits []edit, err error) {
			for _, s := range subjects {
				if p.covers(s) {
					planned, err := all.planRemoval(s, s.index(p.kind), which)
					if err != nil {
						return nil, err
					}
					edits = append(edits, planned...)
				}
			}
			return edits, nil
		})
		if maps.Copy(changed, targets); err != nil {
			return Healing{}, err
		}
	}
	healing := Healing{Changed: slices.SortedFunc(maps.Keys(changed), func(a, b Target) int {
		return strings.Compare(a.Namespace+"/"+a.String(), b.Namespace+"/"+b.String())
	})}
	err := poll(ctx, load, func(subjects []*subject) (err error) {
		healing.AwaitingRemount, err = checkUndone(subjects, which)
		return err
	})
	return healing, err
}

// orNone is for a target that may go once it is healed, as a released volume does.
func orNone(load loader) loader {
	return func(ctx context.Context) ([]*subject, error) {
		subjects, err := load(ctx)
		if errors.Is(err, ErrNotFound) {
			err = nil
		}
		return subjects, err
	}
}

func (all classes) planRemoval(s *subject, index int, which filter) ([]edit, error) {
	e := edit{s.layers()[index], map[string]*string{}}
	_, set := e.text()
	// A volume that has a claim inherits from it, and is healed there.
	if !set && (all.checkOurs(s) != nil || e.Kind == faults.FromVolume && !s.released()) {
		return nil, nil
	}
	rules, err := e.parse(all.current(s, index))
	if err != nil && which != nil {
		return nil, fmt.Errorf("the rules on %s are invalid, so one cannot be picked out; heal them all: %w", e, err)
	}
	var kept []faults.Rule
	if which != nil {
		kept = slices.DeleteFunc(slices.Clone(rules), which)
	}
	if err != nil || len(kept) < len(rules) || !set && which == nil && s.mayHideRules() {
		e.annotations[faults.RulesKey] = new(faults.Format(kept))
		// Inject copies inherited rules. A copy left behind would outlive their healing.
		inherited, known := all.inherited(s, index)
		if below, err := faults.Parse(inherited); known && err == nil && faults.Format(below) == faults.Format(kept) {
			e.annotations[faults.RulesKey] = nil
		}
	}
	for key := range e.meta.Annotations {
		if err != nil && faults.CheckKey(key) != nil {
			e.annotations[key] = nil
		}
	}
	if len(e.annotations) == 0 {
		return nil, nil
	}
	return []edit{e}, nil
}

// mayHideRules is true for a volume on its way out whose claim has only just
// gone, so that the status has yet to move over from it.
func (s *subject) mayHideRules() bool {
	_, written := s.status()
	return s.released() && !written && s.volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func checkUndone(subjects []*subject, which filter) (awaitingRemount []Report, err error) {
	for _, s := range subjects {
		if !s.served() {
			continue
		}
		if !s.answered() {
			return nil, s.awaitAnswer()
		}
		report := Report{Target: s.home().Target}
		status, _ := s.status()
		for _, rule := range status.Rules {
			switch {
			case !which.picks(rule):
			case !rule.Removed && s.hiddenVolumeOverrides():
				return nil, fmt.Errorf("%s is set on the PersistentVolume of %s: ask for the permission to get and patch it", rule.Rule, s.home())
			case !rule.Removed: // set since, or on a stronger object than the target
			case rule.State == faults.AwaitingRemount:
				report.Rules = append(report.Rules, rule)
			default:
				return nil, notYet("the damage of %s on %s is not undone yet: %s", rule.Rule, s.home(), rule.Reason)
			}
		}
		if len(report.Rules) > 0 {
			awaitingRemount = append(awaitingRemount, report)
		}
	}
	return awaitingRemount, nil
}
