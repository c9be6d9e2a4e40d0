package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// checkTime bounds the question whether rules fired, so that a silent driver does not hold up their removal.
const checkTime = 20 * time.Second

// injection is a rule that a Tester has set.
type injection struct {
	target Target
	rule   faults.Rule
	// mustFire is cleared once the rule is known to have fired, or has been reported.
	mustFire atomic.Bool
}

// injections are the rules that a Tester has yet to heal.
type injections struct {
	client *Client

	mu   sync.Mutex
	list []*injection
}

func (all *injections) find(picks func(*injection) bool) []*injection {
	all.mu.Lock()
	defer all.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(all.list), func(in *injection) bool { return !picks(in) })
}

// take is find, and also forgets what it finds.
func (all *injections) take(picks func(*injection) bool) (taken []*injection) {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.list = slices.DeleteFunc(all.list, func(in *injection) bool {
		if !picks(in) {
			return false
		}
		taken = append(taken, in)
		return true
	})
	return taken
}

// inject notes the rules before it writes them, since the test may be cut off at any moment.
func (all *injections) inject(ctx context.Context, target Target, text string, mustFire bool) ([]Report, error) {
	rules, err := parseFor(target, text)
	if err != nil {
		return nil, err
	}
	var noted []*injection
	for _, rule := range rules {
		noted = append(noted, &injection{target: target, rule: rule})
	}
	all.mu.Lock()
	all.list = append(all.list, noted...)
	all.mu.Unlock()

	a := &addition{target: target, rules: rules}
	reports, err := all.client.inject(ctx, a)
	if err != nil {
		added := among(a.added)
		all.take(func(in *injection) bool { return slices.Contains(noted, in) && !added(in.rule) })
		return nil, err
	}
	// A dropped rule had finished, so it has fired and needs no healing.
	dropped := among(a.dropped)
	all.take(func(in *injection) bool { return in.target == target && dropped(in.rule) })
	for _, in := range noted {
		in.mustFire.Store(mustFire)
	}
	all.noteFired(target, reports)
	return reports, nil
}

// noteFired remembers which rules have fired, for a claim and its counts may be gone when the test ends.
func (all *injections) noteFired(target Target, reports []Report) {
	clearFired(all.find(func(*injection) bool { return true }), target, reports)
}

func clearFired(list []*injection, target Target, reports []Report) {
	for _, report := range reports {
		for _, in := range list {
			if found, _ := findRule(report.Status, in.rule); found.Fired > 0 && in.target.overlaps(report.Target, target) {
				in.mustFire.Store(false)
			}
		}
	}
}

func byTarget(list []*injection) map[Target][]*injection {
	groups := map[Target][]*injection{}
	for _, in := range list {
		groups[in.target] = append(groups[in.target], in)
	}
	return groups
}

// checkFired returns an error for each rule that had to fire and has not.
func (all *injections) checkFired(ctx context.Context, list []*injection) error {
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	unreadable := map[Target]error{}
	for target, group := range byTarget(list) {
		// The status that is there usually settles it, and costs no write.
		for _, read := range []func(context.Context, Target) ([]Report, error){all.client.Status, all.client.freshStatus} {
			if slices.ContainsFunc(group, func(in *injection) bool { return in.mustFire.Load() }) {
				var reports []Report
				reports, unreadable[target] = read(ctx, target)
				clearFired(group, target, reports)
			}
		}
	}
	var errs []error
	for _, in := range list {
		if in.mustFire.Swap(false) {
			errs = append(errs, fmt.Errorf("%s was never seen to fire on %s, so the test did not meet it; pass MayNotFire to allow that",
				in.rule, in.target), unreadable[in.target])
		}
	}
	return errors.Join(errs...)
}

// heal takes the rules back from all targets at once, so that one that does not answer holds up no other.
func (all *injections) heal(ctx context.Context, list []*injection) error {
	groups := byTarget(list)
	outcomes := make(chan error, len(groups))
	for target, group := range groups {
		var rules []faults.Rule
		for _, in := range group {
			rules = append(rules, in.rule)
		}
		go func() {
			_, err := all.client.takeBack(ctx, target, rules)
			if err != nil && !errors.Is(err, ErrNotFound) {
				outcomes <- fmt.Errorf("healing %s: %w", target, err)
				return
			}
			outcomes <- nil
		}()
	}
	var errs []error
	for range groups {
		errs = append(errs, <-outcomes)
	}
	return errors.Join(errs...)
}
