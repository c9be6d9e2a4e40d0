package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Report is the status of one claim, released volume, namespace or node. Where
// the driver has not answered, the rules are listed as pending, with the reason.
type Report struct {
	Target Target `json:"target"`
	faults.Status
}

// Status reports on a target that has rules or damage, and on a namespace's claims.
func (c *Client) Status(ctx context.Context, target Target) ([]Report, error) {
	return c.status(ctx, c.one(target))
}

// StatusAll reports on all in the scope that has rules or damage.
func (c *Client) StatusAll(ctx context.Context, scope Scope) ([]Report, error) {
	return c.status(ctx, c.many(scope))
}

func (c *Client) status(ctx context.Context, load loader) ([]Report, error) {
	all, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	subjects, err := load(ctx)
	return all.reports(subjects), err
}

func (all classes) reports(subjects []*subject) []Report {
	reports := []Report{}
	for _, s := range subjects {
		if status := all.statusOf(s); len(status.Rules) > 0 || status.Error != "" {
			reports = append(reports, Report{s.home().Target, status})
		}
	}
	return reports
}

// statusOf is the driver's status if that is current, and else our own account.
func (all classes) statusOf(s *subject) faults.Status {
	foreign := all.checkOurs(s)
	written, ok := s.status()
	if ok && s.answered() {
		return written
	}
	status := faults.Status{Node: written.Node}
	status.Text, status.Source = s.rules()
	state, reason := faults.Pending, "the driver has not answered yet"
	switch {
	case foreign != nil && status.Source == faults.FromNamespace:
		return faults.Status{}
	case foreign != nil:
		state, reason = faults.Refused, foreign.Error()
	case s.home().Kind == faults.FromNamespace:
		state, reason = faults.Armed, "for each claim here that has no rules of its own"
	case !s.served():
		reason = "the claim has no volume yet"
	}
	rules, err := s.home().parse(status.Text)
	if err != nil {
		status.Error = err.Error()
	}
	for _, rule := range rules {
		known, listed := findRule(written, rule)
		if !listed {
			known = faults.RuleStatus{Rule: rule.String(), Fault: rule.Fault.Name, State: state, Reason: reason}
		}
		status.Rules = append(status.Rules, known)
	}
	// Until the driver says otherwise, what it last had in force still is.
	for _, old := range written.Rules {
		if s.served() && !among(rules).picks(old) {
			old.Removed = true
			status.Rules = append(status.Rules, old)
		}
	}
	return status
}

// only keeps the rules that are set and that a filter picks.
func only(reports []Report, which filter) []Report {
	for i := range reports {
		reports[i].Rules = slices.DeleteFunc(reports[i].Rules, func(r faults.RuleStatus) bool { return r.Removed || !which.picks(r) })
	}
	return slices.DeleteFunc(reports, func(r Report) bool { return len(r.Rules) == 0 })
}

// Wait returns once the target's rules of a fault have fired so many times in
// all. It fails at once if they never can: if there is none, or each is refused
// or has finished.
func (c *Client) Wait(ctx context.Context, target Target, fault string, times int) ([]Report, error) {
	which, err := named(fault)
	if err != nil {
		return nil, err
	}
	if times < 1 {
		return nil, fmt.Errorf("cannot wait for %d firings: the least is 1", times)
	}
	return c.wait(ctx, target, fault, which, int64(times))
}

func (c *Client) wait(ctx context.Context, target Target, what string, which filter, times int64) (reports []Report, err error) {
	all, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	err = poll(ctx, c.one(target), func(subjects []*subject) error {
		s := subjects[0]
		if err := all.checkOurs(s); err != nil {
			return err
		}
		reports = only(all.reports(subjects), which)
		fired, mayFire, states := tally(reports)
		if fired >= times {
			return nil
		}
		if len(reports) > 0 {
			shortfall := fmt.Errorf("%s has fired %d of %d times on %s: %s", what, fired, times, target, states)
			if mayFire {
				return notYetError{shortfall}
			}
			return shortfall
		}
		if invalid := all.statusOf(s).Error; invalid != "" {
			return fmt.Errorf("the rules on %s are invalid: %s", target, invalid)
		}
		// Rules from parameters, and those of a claim that has just gone, show only in a status.
		if rules, _ := faults.Parse(all.current(s, 0)); slices.ContainsFunc(rules, which) || s.mayHideRules() {
			return s.awaitAnswer()
		}
		return fmt.Errorf(`%s has no rule %s: see its rules with "faultcsi status", or set one with "faultcsi inject"`, target, what)
	})
	return reports, err
}

func tally(reports []Report) (fired int64, mayFire bool, states string) {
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

// Targets lists what rules can be set on in a scope.
func (c *Client) Targets(ctx context.Context, scope Scope) ([]Target, error) {
	all, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	subjects, err := c.many(scope)(ctx)
	var targets []Target
	for _, s := range subjects {
		for _, l := range s.layers() {
			if all.checkOurs(s) == nil && (l.Kind != faults.FromNamespace || s.claim == nil) {
				targets = append(targets, l.Target)
			}
		}
	}
	return targets, err
}
