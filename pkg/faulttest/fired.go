package faulttest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// checkTime bounds the question whether rules fired, so that a silent driver does not hold up their removal.
const checkTime = 20 * time.Second

// CheckFired returns an error for each rule that Heal would remove and that has not
// fired, and one if a target has no such rule. A rule of a workload or a namespace has
// fired once it has on any of its claims. Call it before Heal, which forgets the counts.
func (c *Client) CheckFired(ctx context.Context, targets Targets, fault ...string) error {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	r, selections, err := c.findAll(ctx, targets)
	if err != nil {
		return err
	}
	_, err = each(selections, func(s selection) (struct{}, error) {
		return struct{}{}, r.checkFired(ctx, s.load, s.String(), fault, func(_ Target, source faults.Source) (Target, bool) {
			return s.Target, s.Kind != faults.FromNamespace || source == faults.FromNamespace
		})
	})
	return err
}

// CheckAllFired is CheckFired for all in the scope.
func (c *Client) CheckAllFired(ctx context.Context, scope Scope) error {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	r, err := c.begin(ctx)
	if err != nil {
		return err
	}
	return r.checkFired(ctx, scope.load, "what is to be healed", nil, func(home Target, source faults.Source) (Target, bool) {
		switch {
		case scope.Selector != "":
			return Labelled(home.Namespace, scope.Selector), true
		case source == faults.FromNamespace && home.Kind == faults.FromClaim:
			return Namespace(home.Namespace), true
		}
		return home, true
	})
}

// checkFired adds up each rule's firings under the target that countedFor gives it, if it gives one.
func (r reader) checkFired(ctx context.Context, load loader, what string, faultNames []string, countedFor func(home Target, source faults.Source) (Target, bool)) error {
	which, err := named(faultNames...)
	if err != nil {
		return err
	}
	chains, err := r.fresh(ctx, load)
	if err != nil {
		return fmt.Errorf("cannot tell whether the rules fired: %w", err)
	}
	type ruleOn struct {
		rule   string
		target Target
	}
	counts, present := map[ruleOn]int64{}, map[string]bool{}
	for _, report := range only(reportsOn(chains), which) {
		for _, rule := range report.Rules {
			if target, counted := countedFor(report.Target, cmp.Or(rule.Source, report.Source)); counted {
				counts[ruleOn{rule.Rule, target}] += rule.Fired
				present[rule.Fault] = true
			}
		}
	}
	var errs []error
	for _, name := range faultNames {
		if fault, _ := faults.Lookup(name); !present[fault.Name] {
			errs = append(errs, fmt.Errorf("%s has no rule %s, so none fired", what, fault.Name))
		}
	}
	if len(counts) == 0 && len(faultNames) == 0 {
		errs = append(errs, fmt.Errorf("%s has no rules, so none fired", what))
	}
	for _, key := range slices.SortedFunc(maps.Keys(counts), func(a, b ruleOn) int { return cmp.Compare(fmt.Sprint(a), fmt.Sprint(b)) }) {
		if counts[key] == 0 {
			errs = append(errs, neverFired(key.rule, key.target))
		}
	}
	return errors.Join(errs...)
}

func neverFired(rule string, target Target) error {
	return fmt.Errorf("%s was never seen to fire on %s, so the test did not meet it", rule, target)
}

// fresh loads chains with their counts as they are now, and not as the driver last wrote them.
func (r reader) fresh(ctx context.Context, load loader) (chains []*chain, err error) {
	_, err = r.rewrite(ctx, load, func(chains []*chain) (edits []edit, _ error) {
		for _, ch := range chains {
			if ch.served() && len(ch.currentStatus().Rules) > 0 {
				edits = append(edits, edit{object: ch.home()})
			}
		}
		return edits, nil
	})
	if err != nil {
		return nil, err
	}
	err = r.await(ctx, load, func(now []*chain) error {
		chains = now
		return awaitAnswers(now)
	})
	return chains, err
}
