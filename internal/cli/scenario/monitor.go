package scenario

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// fewestChecks must fail in a row before the failure counts as lasting.
	fewestChecks = 3
	// steadyTime tells a pod that is ready from one that runs for a moment between crashes,
	// or whose end kubelet has yet to report.
	steadyTime = statusLag
)

// application is what a monitor watches.
type application interface {
	pods() podSet
	// changed signals that pods may have something new to return.
	changed() <-chan struct{}
	// missing says which pods its controllers have yet to make.
	missing(context.Context) error
}

// unhealthyError says how an application failed, once it has had all the time that is due to it.
type unhealthyError struct {
	cause error
	// allReady is set if every pod said Ready, so that only the check knew.
	allReady bool
}

func (e *unhealthyError) Error() string { return e.cause.Error() }
func (e *unhealthyError) Unwrap() error { return e.cause }

// monitor decides whether an application works, and remembers what it has seen. It gives
// the application none of the blame for time that Kubernetes takes.
type monitor struct {
	app application
	// check is nil if readiness is the check.
	check    func(context.Context) error
	patience time.Duration

	// What the application is like in health.
	fingerprint          string
	size                 int
	checkTime, startTime time.Duration

	// What has happened since.
	disturbed bool  // a pod was not ready, restarted or was replaced
	failure   error // the first failure of the check
	down      bool  // no container ran at some look
	streak    streak
	// misled is the longest streak that the pods' probes had the time to notice.
	misled time.Duration
}

// streak is a run of failed checks, through all of which every pod said Ready.
type streak struct {
	fingerprint string
	began       time.Time
	checks      int
	length      time.Duration
}

// learn waits for the application to work, and takes that as its state in health.
func (m *monitor) learn(ctx context.Context, limit time.Duration) error {
	first := &monitor{app: m.app, check: m.check, patience: m.patience}
	if err := first.awaitHealth(ctx, limit); err != nil {
		return err
	}
	set := m.app.pods()
	*m = monitor{
		app: m.app, check: m.check, patience: m.patience,
		fingerprint: set.fingerprint(), size: len(set), checkTime: first.checkTime, startTime: min(set.startTime(), time.Minute),
	}
	return nil
}

// harmed reports whether anything at all has been noticed.
func (m *monitor) harmed() bool { return m.disturbed || m.failure != nil }

// glance looks at the pods, and says why they are not all ready.
func (m *monitor) glance() (podSet, error) {
	set := m.app.pods()
	unready := set.unready(m.size)
	m.disturbed = m.disturbed || unready != nil || m.fingerprint != "" && set.fingerprint() != m.fingerprint
	m.down = m.down || !set.running()
	if unready != nil {
		m.streak = streak{}
	}
	return set, unready
}

// checkLimit is how long a check may take before it has failed.
func (m *monitor) checkLimit() time.Duration { return max(m.patience, 10*m.checkTime) }

// look says what is wrong with the application, and runs the check for that if there is one.
func (m *monitor) look(ctx context.Context, limit time.Duration) error {
	before, unready := m.glance()
	if m.check == nil || !before.running() {
		return unready
	}
	began := time.Now()
	checkCtx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %s", limit.Round(time.Second)))
	err := m.check(checkCtx)
	cancel()
	if ctx.Err() != nil {
		return context.Cause(ctx) // That says nothing about the application.
	}
	after, unready := m.glance()
	if err == nil {
		m.streak, m.checkTime = streak{}, cmp.Or(m.checkTime, time.Since(began))
		return unready
	}
	err = fmt.Errorf("the check failed: %w", err)
	m.failure = cmp.Or(m.failure, err)
	if fingerprint := after.fingerprint(); unready == nil && fingerprint != m.streak.fingerprint {
		m.streak = streak{fingerprint: fingerprint, began: time.Now(), checks: 1}
	} else if unready == nil {
		m.streak.checks++
		m.streak.length = time.Since(m.streak.began)
	}
	if m.streak.length >= after.noticeTime() {
		m.misled = max(m.misled, m.streak.length)
	}
	return err
}

// undecided reports whether the check fails with all pods ready, but their probes may still notice.
func (m *monitor) undecided() bool {
	return m.streak.checks > 0 && m.streak.length < m.app.pods().noticeTime()
}

// hold watches for so long. While every pod says Ready and there is reason to doubt it,
// it goes on until their probes have had the time to notice. That costs no backoff, for
// kubelet is not retrying anything then.
func (m *monitor) hold(ctx context.Context, least time.Duration) error {
	pace := pacer{app: m.app}
	for began := time.Now(); ; {
		err := m.look(ctx, m.checkLimit())
		unnoticed := m.check == nil && err == nil && time.Since(began) < m.app.pods().noticeTime()
		left := least - time.Since(began)
		if left <= 0 && !m.undecided() && !unnoticed {
			return context.Cause(ctx)
		}
		if left <= 0 {
			left = longestPause
		}
		if err := pace.wait(ctx, left); err != nil {
			return err
		}
	}
}

// exercise runs the check, for the reads and writes that it causes, until done is closed
// or the application has been left to itself for the monitor's patience.
func (m *monitor) exercise(ctx context.Context, done <-chan struct{}) {
	pace, then := pacer{app: m.app, done: done}, m.app.pods().startCounts()
	for since, looks := time.Now(), 0; time.Since(since) < m.patience || looks < fewestChecks; looks++ {
		if pace.wait(ctx, shortestPause) != nil {
			return
		}
		if m.app.pods().awaitsKubernetes(m.size, then) {
			since, looks = time.Now(), 0
		} else {
			_ = m.look(ctx, m.checkLimit()) // The monitor remembers what matters.
		}
	}
	_ = pace.wait(ctx, longestPause) // The driver takes a moment to report the last check's operations.
}

// awaitHealth returns nil once all pods are ready and the check passes. It returns an
// *unhealthyError if the application has had its time, and another error if Kubernetes
// has not done its part within the limit.
func (m *monitor) awaitHealth(ctx context.Context, limit time.Duration) error {
	pace, then := pacer{app: m.app}, m.app.pods().startCounts()
	began, patience := time.Now(), m.patience
	if m.size == 0 {
		patience *= 3 // It has never been seen to work, so how long it takes to start is not known.
	}
	m.streak = streak{} // Checks that failed under the fault do not count against its recovery.
	for since := began; ; {
		held, err := m.examine(ctx, then)
		if err == nil || ctx.Err() != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		set := m.app.pods()
		crashing := slices.ContainsFunc(set.containers(), then.crashing)
		if held {
			since = time.Now()
		}
		due := patience + set.allowance(then, 3*(patience+m.startTime))
		failing := m.streak.checks >= fewestChecks && m.streak.length >= patience && !m.undecided()
		switch late := time.Since(began) >= limit; {
		case crashing && time.Since(began) >= patience,
			time.Since(since) >= due && (failing || set.unready(m.size) != nil),
			late && !held && !slices.ContainsFunc(set.containers(), container.starting),
			m.fingerprint == "" && cannotRun(err):
			return &unhealthyError{cause: err, allReady: set.unready(m.size) == nil}
		case late && !held:
			return fmt.Errorf("after %s, its startup probe still allows it time, so give it more patience: %w", limit, err)
		case late:
			return fmt.Errorf("after %s, Kubernetes has not given the application its chance: %w", limit, err)
		}
		if err := pace.wait(ctx, longestPause); err != nil {
			return err
		}
	}
}

// examine says what keeps the application from health, and whether it is for Kubernetes to see to that.
func (m *monitor) examine(ctx context.Context, then startCounts) (held bool, _ error) {
	set, unready := m.glance()
	if unready != nil {
		return set.awaitsKubernetes(m.size, then), unready
	}
	if m.size == 0 {
		if err := m.app.missing(ctx); err != nil {
			return true, err
		}
	}
	// A slow answer is no failure here, as it is while the fault is in force.
	if err := m.look(ctx, 3*m.checkLimit()); err != nil || m.check != nil || m.size == 0 {
		return false, err
	}
	select {
	case <-ctx.Done():
	case <-time.After(steadyTime):
	}
	if m.app.pods().fingerprint() != set.fingerprint() {
		return false, errors.New("the pods do not stay ready")
	}
	return false, nil
}
