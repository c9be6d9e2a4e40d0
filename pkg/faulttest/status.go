package faulttest

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Report is the status of one claim, released volume, namespace or node. Where
// the driver has not answered, the rules are listed as pending, with the reason.
type Report struct {
	Target Target `json:"target"`
	faults.Status
	// Spared has the rules of a claim's Namespace that it overrides or leaves out.
	Spared []string `json:"spared,omitempty"`
	// Restarted names the pods that Inject replaced.
	Restarted []string `json:"restarted,omitempty"`
}

// Status reports on each claim, volume, namespace or node of the targets that has
// rules or damage, or is spared some.
func (c *Client) Status(ctx context.Context, targets Targets) ([]Report, error) {
	r, selections, err := c.findAll(ctx, targets)
	if err != nil {
		return nil, err
	}
	chains, err := loadAll(selections)(ctx, r)
	return reportsOn(chains), err
}

// StatusAll is Status for all in the scope.
func (c *Client) StatusAll(ctx context.Context, scope Scope) ([]Report, error) {
	r, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	chains, err := scope.load(ctx, r)
	return reportsOn(chains), err
}

// Watch yields what Status returns, at once and then at each change, until ctx ends.
// It goes on after [ErrInterrupted], as when the API server is away. Any other error ends it.
func (c *Client) Watch(ctx context.Context, targets Targets) iter.Seq2[[]Report, error] {
	return watch(ctx, func() (reader, loader, error) {
		r, selections, err := c.findAll(ctx, targets)
		return r, loadAll(selections), err
	})
}

// WatchAll is Watch for all in the scope.
func (c *Client) WatchAll(ctx context.Context, scope Scope) iter.Seq2[[]Report, error] {
	return watch(ctx, func() (reader, loader, error) {
		r, err := c.begin(ctx)
		return r, scope.load, err
	})
}

func watch(ctx context.Context, begin func() (reader, loader, error)) iter.Seq2[[]Report, error] {
	return func(yield func([]Report, error) bool) {
		r, load, err := begin()
		if err != nil {
			yield(nil, err)
			return
		}
		var last []Report
		failing := false
		for chains, err := range r.follow(ctx, load) {
			reports := reportsOn(chains)
			if isFinal(err) {
				yield(nil, err)
				return
			}
			if err != nil {
				err = fmt.Errorf("%w: %w", ErrInterrupted, err)
			}
			isNews := (err != nil) != failing || err == nil && !reflect.DeepEqual(reports, last)
			if isNews && !yield(reports, err) {
				return
			}
			last, failing = reports, err != nil
		}
	}
}

func reportsOn(chains []*chain) []Report {
	reports := []Report{}
	for _, ch := range chains {
		report := Report{Target: ch.home().Target, Status: ch.currentStatus(), Spared: ch.spared()}
		if len(report.Rules) > 0 || report.Error != "" || report.State != "" || len(report.Spared) > 0 {
			reports = append(reports, report)
		}
	}
	return reports
}

// spared returns the Namespace's rules that are meant for the claim, but do not reach it.
func (ch *chain) spared() (texts []string) {
	settings := ch.settings()
	resolution := faults.Resolve(settings)
	if ch.claim == nil || ch.checkOurs() != nil || resolution.Err != nil {
		return nil
	}
	applies := among(withoutSources(resolution.Rules))
	list, _ := settings[faults.FromNamespace].Parse()
	for _, rule := range list.Rules {
		if !applies(rule) && ch.isNamedBy(rule) {
			texts = append(texts, rule.String())
		}
	}
	return texts
}

// currentStatus is the driver's status if that is up to date, and else our own account.
func (ch *chain) currentStatus() faults.Status {
	written, ok := ch.status()
	if ok && ch.answered() {
		return written
	}
	resolution := faults.Resolve(ch.settings())
	if ch.checkOurs() != nil && (resolution.Source == faults.FromNamespace || resolution.Source == faults.FromParameters) {
		return faults.Status{} // Those rules are not meant for another driver's claims.
	}
	status := faults.Status{
		Text: faults.Echo(resolution.Text), Source: resolution.Source, Node: written.Node, State: written.State, Reason: written.Reason,
	}
	if resolution.Err != nil {
		status.Error = resolution.Err.Error()
	}
	for _, rule := range resolution.Rules {
		known, listed := findRule(written, rule.Rule)
		if !listed {
			known = faults.RuleStatus{Rule: rule.String(), Fault: rule.Fault.Name}
			known.State, known.Reason = ch.unansweredState(rule)
		}
		known.Source = ""
		if rule.Source != status.Source {
			known.Source = rule.Source
		}
		status.Rules = append(status.Rules, known)
	}
	// Until the driver says otherwise, what it last had in force still is.
	applies := among(withoutSources(resolution.Rules))
	for _, old := range written.Rules {
		if ch.served() && !applies.picksText(old.Rule) {
			old.Source = cmp.Or(old.Source, written.Source)
			old.Removed = old.Removed || resolution.Err == nil && (ch.sees(old.Source) || ch.seesAllBelow(ch.home().Kind))
			status.Rules = append(status.Rules, old)
		}
	}
	return status
}

func (ch *chain) unansweredState(rule faults.SourcedRule) (faults.State, string) {
	switch refused := cmp.Or(ch.checkOurs(), rule.CheckSource(rule.Source)); {
	case refused != nil:
		return faults.Refused, refused.Error()
	case ch.home().Kind == faults.FromNamespace:
		return faults.Armed, "for each claim here that does not override it"
	case !ch.served():
		return faults.Pending, "the claim has no volume yet"
	}
	return faults.Pending, "the driver has not answered yet"
}

// only keeps the rules that are set and that a filter picks.
func only(reports []Report, which filter) []Report {
	for i := range reports {
		reports[i].Rules = slices.DeleteFunc(reports[i].Rules, func(r faults.RuleStatus) bool { return r.Removed || !which.picksText(r.Rule) })
		reports[i].Spared = slices.DeleteFunc(reports[i].Spared, func(text string) bool { return !which.picksText(text) })
	}
	return slices.DeleteFunc(reports, func(r Report) bool { return len(r.Rules)+len(r.Spared) == 0 })
}
