package faulttest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// entry is a rule that a Tester has set on one object.
type entry struct {
	// named is the target as the test gave it, which may be the holder's workload.
	named, holder Target
	rule          faults.Rule
	// mustFire is cleared once the rule is known to have fired, or has been reported.
	// The claims of a workload share it.
	mustFire *atomic.Bool
}

// ledger has the rules that a Tester has yet to heal.
type ledger struct {
	client *Client

	mu      sync.Mutex
	entries []*entry
}

func anyEntry(*entry) bool { return true }

func (l *ledger) find(picks func(*entry) bool) []*entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.entries), func(e *entry) bool { return !picks(e) })
}

// take is find, and also forgets what it finds.
func (l *ledger) take(picks func(*entry) bool) (taken []*entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = slices.DeleteFunc(l.entries, func(e *entry) bool {
		if !picks(e) {
			return false
		}
		taken = append(taken, e)
		return true
	})
	return taken
}

// inject notes the rules before it writes them, since the test may be cut off at any moment.
func (l *ledger) inject(ctx context.Context, targets Targets, text string, options []Option) ([]Report, error) {
	in, err := l.client.prepare(ctx, targets, text)
	if err != nil {
		return nil, err
	}
	var noted []*entry
	for _, s := range in.selections {
		for _, rule := range in.rules {
			mustFire := new(atomic.Bool)
			for _, holder := range s.holders {
				noted = append(noted, &entry{s.Target, holder, rule, mustFire})
			}
		}
	}
	l.mu.Lock()
	l.entries = append(l.entries, noted...)
	l.mu.Unlock()

	reports, err := in.run(ctx, options)
	for _, a := range in.additions {
		added, dropped := among(a.added), among(a.dropped)
		l.take(func(e *entry) bool {
			switch {
			case e.holder != a.target:
				return false
			case err != nil:
				return slices.Contains(noted, e) && !added(e.rule)
			case dropped(e.rule): // It had finished, so it has fired and needs no healing.
				e.mustFire.Store(false)
				return true
			}
			return false
		})
	}
	if err != nil {
		return nil, err
	}
	for _, e := range noted {
		e.mustFire.Store(!slices.Contains(options, MayNotFire))
	}
	l.noteFired(targets, reports)
	return reports, nil
}

// noteFired remembers which rules have fired, for a claim and its counts may be gone when the test ends.
func (l *ledger) noteFired(targets Targets, reports []Report) {
	// A report names a claim even if the test named its volume, so for one target that counts too.
	var asked Target
	if group := targets.group(); len(group) == 1 {
		asked = group[0]
	}
	clearFired(l.find(anyEntry), asked, reports)
}

func clearFired(entries []*entry, asked Target, reports []Report) {
	for _, report := range reports {
		for _, e := range entries {
			if found, _ := findRule(report.Status, e.rule); found.Fired > 0 && e.holder.overlaps(report.Target, asked) {
				e.mustFire.Store(false)
			}
		}
	}
}

// byHolder groups entries by the object that has their rules.
func byHolder(entries []*entry) [][]*entry {
	groups := map[Target][]*entry{}
	for _, e := range entries {
		groups[e.holder] = append(groups[e.holder], e)
	}
	return slices.Collect(maps.Values(groups))
}

// checkFired returns an error for each rule that had to fire and has not.
func (l *ledger) checkFired(ctx context.Context, entries []*entry) error {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	// A workload's rule may have fired on a claim that is not among these.
	entries = slices.Concat(entries, l.find(func(other *entry) bool {
		return !slices.Contains(entries, other) && slices.ContainsFunc(entries, func(e *entry) bool { return e.mustFire == other.mustFire })
	}))
	var unreadable error
	// The status that is there usually settles it, and costs no write.
	for _, read := range []func(context.Context, Targets) ([]Report, error){l.client.Status, l.client.freshStatus} {
		open := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !e.mustFire.Load() })
		_, unreadable = each(byHolder(open), func(group []*entry) ([]Report, error) {
			reports, err := read(ctx, group[0].holder)
			clearFired(group, group[0].holder, reports)
			return reports, err
		})
	}
	var errs []error
	for _, e := range entries {
		if e.mustFire.Swap(false) {
			errs = append(errs, fmt.Errorf("%w; pass MayNotFire to allow that", neverFired(e.rule.String(), e.named)))
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return errors.Join(append(errs, unreadable)...)
}

func (c *Client) freshStatus(ctx context.Context, targets Targets) ([]Report, error) {
	r, selections, err := c.findAll(ctx, targets)
	if err != nil {
		return nil, err
	}
	chains, err := r.fresh(ctx, loadAll(selections))
	return reportsOn(chains), err
}

// heal takes the rules back.
func (l *ledger) heal(ctx context.Context, entries []*entry) error {
	_, err := each(byHolder(entries), func(group []*entry) (Healing, error) {
		var rules []faults.Rule
		for _, e := range group {
			rules = append(rules, e.rule)
		}
		healing, err := l.client.takeBack(ctx, group[0].holder, rules)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return healing, fmt.Errorf("healing %s: %w", group[0].holder, err)
		}
		return healing, nil
	})
	return err
}
