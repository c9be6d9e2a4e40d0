package faulttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/rest"
)

// T is the part of [testing.TB] that a Tester uses. Ginkgo's GinkgoT() has it too.
type T interface {
	Helper()
	Cleanup(func())
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Tester is a [Client] for one test. Its methods fail the test in place of
// returning an error. When the test ends it heals what it injected, and fails
// the test if a rule never fired.
type Tester struct {
	// Timeout bounds each method. The default outlasts kubelet's longest backoff.
	Timeout time.Duration

	t        T
	client   *Client
	injected *ledger
	// ctx is the user's. By default it is not the test's own, which ends before the cleanups.
	ctx context.Context
	// lastMoment is when to stop, so that there is time to heal before go test's deadline.
	// It is zero if there is no deadline.
	lastMoment time.Time
}

// healingTime is kept free before a test's deadline, unless that is more than a quarter of what is left.
const healingTime = 30 * time.Second

var errDeadline = errors.New("go test's -timeout is about to run out")

// New returns a Tester for the cluster. Call it after creating the test's
// namespace, so that faults are healed before the namespace is deleted.
func New(t T, config *rest.Config) *Tester {
	t.Helper()
	client, err := NewClient(config)
	if err != nil {
		t.Fatalf("faultcsi: %v", err)
	}
	f := &Tester{Timeout: 5 * time.Minute, t: t, client: client, injected: &ledger{client: client}, ctx: context.Background()}
	healedEarly := f.healBeforeDeadline()
	t.Cleanup(func() {
		t.Helper()
		// All is healed before anything is reported, since Ginkgo's Errorf does not return.
		if err := errors.Join(healedEarly(), f.cleanUp()); err != nil {
			t.Errorf("faultcsi: %v", err)
		}
	})
	return f
}

// healBeforeDeadline is for a test that is stuck in code of its own: at its deadline,
// go test ends the process and runs no cleanup. The returned function calls the
// healing off, or fails if it is too late for that.
func (f *Tester) healBeforeDeadline() (stop func() error) {
	var deadline time.Time
	if t, ok := f.t.(interface{ Deadline() (time.Time, bool) }); ok {
		deadline, _ = t.Deadline()
	}
	if deadline.IsZero() {
		return func() error { return nil }
	}
	f.lastMoment = deadline.Add(-min(healingTime, time.Until(deadline)/4))
	outcome := make(chan error, 1)
	timer := time.AfterFunc(time.Until(f.lastMoment), func() {
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		if pending := f.injected.take(anyEntry); len(pending) > 0 {
			outcome <- errors.Join(fmt.Errorf("%w, so the rules were healed before the test ended", errDeadline), f.injected.heal(ctx, pending))
		}
		close(outcome)
	})
	return func() error {
		if timer.Stop() {
			return nil
		}
		return <-outcome
	}
}

func (f *Tester) cleanUp() error {
	pending := f.injected.take(anyEntry)
	ctx, cancel := f.bounded(context.Background())
	defer cancel()
	neverFired := f.injected.checkFired(ctx, pending)
	// Healing has its own time, whatever the check took.
	ctx, cancel = context.WithTimeout(context.Background(), f.Timeout)
	defer cancel()
	return errors.Join(neverFired, f.injected.heal(ctx, pending))
}

// WithContext returns a Tester whose methods give up when ctx ends, as Ginkgo's
// SpecContext does at a timeout. It shares its rules with f, and they are still
// healed when the test ends.
func (f *Tester) WithContext(ctx context.Context) *Tester {
	bound := *f
	bound.ctx = ctx
	return &bound
}

// bounded ends a context after Timeout, or at the last moment if that comes first.
func (f *Tester) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if !f.lastMoment.IsZero() && time.Until(f.lastMoment) < f.Timeout {
		return context.WithDeadlineCause(ctx, f.lastMoment, errDeadline)
	}
	return context.WithTimeout(ctx, f.Timeout)
}

// do runs one verb, and fails the test if it fails.
func do[R any](f *Tester, verb func(context.Context) (R, error)) R {
	f.t.Helper()
	ctx, cancel := f.bounded(f.ctx)
	defer cancel()
	result, err := verb(ctx)
	if err != nil && errors.Is(context.Cause(ctx), errDeadline) {
		err = fmt.Errorf("%w: %w", errDeadline, err)
	}
	if err != nil {
		f.t.Fatalf("faultcsi: %v", err)
	}
	return result
}

// Inject is [Client.Inject].
func (f *Tester) Inject(targets Targets, rules string, options ...Option) {
	f.t.Helper()
	do(f, func(ctx context.Context) ([]Report, error) { return f.injected.inject(ctx, targets, rules, options) })
}

// Wait is [Client.Wait].
func (f *Tester) Wait(targets Targets, fault string, times int) {
	f.t.Helper()
	reports := do(f, func(ctx context.Context) ([]Report, error) { return f.client.Wait(ctx, targets, fault, times) })
	f.injected.noteFired(targets, reports)
}

// Heal is [Client.Heal]. It logs what keeps the healing from being whole. It fails
// the test if it removes a rule that this Tester injected, and that never fired.
func (f *Tester) Heal(targets Targets, fault ...string) Healing {
	f.t.Helper()
	var neverFired error
	healing := do(f, func(ctx context.Context) (Healing, error) {
		which, err := named(fault...)
		if err != nil {
			return Healing{}, err
		}
		_, selections, _ := f.client.findAll(ctx, targets) // Heal reports what is wrong with a target
		holders := slices.Clone(targets.group())
		for _, s := range selections {
			holders = append(holders, s.holders...)
		}
		removed := func(e *entry) bool { return e.holder.overlaps(holders...) && which.picks(e.rule) }
		neverFired = f.injected.checkFired(ctx, f.injected.find(removed))
		healing, err := f.client.Heal(ctx, targets, fault...)
		if err == nil {
			// What was injected on a namespace is still set there when one of its claims is healed.
			f.injected.take(func(e *entry) bool { return removed(e) && slices.Contains(holders, e.holder) })
		}
		return healing, err
	})
	for _, note := range healing.notes() {
		f.t.Logf("faultcsi: %s", note)
	}
	if neverFired != nil {
		f.t.Errorf("faultcsi: %v", neverFired)
	}
	return healing
}

// Status is [Client.Status].
func (f *Tester) Status(targets Targets) []Report {
	f.t.Helper()
	return do(f, func(ctx context.Context) ([]Report, error) { return f.client.Status(ctx, targets) })
}

// Calls is [Client.Calls].
func (f *Tester) Calls(targets Targets) []Call {
	f.t.Helper()
	return do(f, func(ctx context.Context) ([]Call, error) { return f.client.Calls(ctx, targets) })
}
