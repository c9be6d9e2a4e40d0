package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Wait returns once each target's rules of a fault have fired so many times in all,
// on the claims of a workload or a namespace together. It fails at once if they never
// can: if there is none, or each is refused or has finished.
func (c *Client) Wait(ctx context.Context, targets Targets, faultName string, times int) ([]Report, error) {
	fault, err := faults.Lookup(faultName)
	if err != nil {
		return nil, err
	}
	if times < 1 {
		return nil, fmt.Errorf("cannot wait for %d firings: the least is 1", times)
	}
	r, selections, err := c.findAll(ctx, targets)
	if err != nil {
		return nil, err
	}
	reports, err := eachUntil(ctx, selections, func(error) bool { return true }, func(ctx context.Context, s selection) ([]Report, error) {
		return r.wait(ctx, s, fault, times)
	})
	return slices.Concat(reports...), err
}

func (r reader) wait(ctx context.Context, s selection, fault *faults.Fault, times int) (reports []Report, err error) {
	err = r.await(ctx, s.load, func(chains []*chain) error {
		ch := chains[0]
		if err := ch.checkOurs(); err != nil {
			return err
		}
		reports = only(reportsOn(chains), func(rule faults.Rule) bool { return rule.Fault == fault })
		fired, mayFire, states := summarize(reports)
		for i, counted := range chains {
			if i == 0 || s.IsWorkload() {
				fired += counted.droppedFirings(fault)
			}
		}
		if fired >= int64(times) {
			return nil
		}
		if states == "" {
			return ch.explainNoRule(s.Target, fault)
		}
		shortfall := fmt.Errorf("%s has fired %d of %d times on %s: %s", fault.Name, fired, times, s, states)
		if mayFire || awaitAnswers(chains) != nil {
			return notYetError{shortfall}
		}
		return shortfall
	})
	return reports, err
}

func summarize(reports []Report) (fired int64, mayFire bool, states string) {
	var lines []string
	for _, report := range reports {
		for _, rule := range report.Rules {
			fired += rule.Fired
			mayFire = mayFire || rule.State != faults.Refused && rule.State != faults.Done
			lines = append(lines, strings.TrimSuffix(fmt.Sprintf("it is %s (%s)", rule.State, rule.Reason), " ()"))
		}
	}
	slices.Sort(lines)
	return fired, mayFire, strings.Join(slices.Compact(lines), "; ")
}

// droppedFirings counts those of the finished rules that Inject has dropped.
func (ch *chain) droppedFirings(fault *faults.Fault) (fired int64) {
	for source, setting := range ch.settings() {
		// A Namespace's count is for all its claims together.
		if !source.WeakerThan(ch.home().Kind) {
			fired += tallyIn(setting.Text)[fault]
		}
	}
	return fired
}

func (ch *chain) explainNoRule(target Target, fault *faults.Fault) error {
	if invalid := ch.currentStatus().Error; invalid != "" {
		return fmt.Errorf("the rules on %s are invalid: %s", target, invalid)
	}
	// The rules of a claim that has just gone show only in a status.
	if ch.statusInTransit() {
		return ch.noAnswer()
	}
	return fmt.Errorf(`%s has no rule %s: see its rules with "faultcsi status", or set one with "faultcsi inject"`, target, fault.Name)
}
