package scenario

import (
	"context"
	"errors"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// podState is how a scripted pod stands.
type podState int

const (
	ready podState = iota
	unready
	creating
	backingOff
)

// phase is how a scripted application behaves from some second on.
type phase struct {
	from     int
	pod      podState
	restarts int32
	// fails and hangs are about the check.
	fails, hangs bool
}

// scripted is one pod, whose life is a list of phases. It runs on synctest's clock.
type scripted struct {
	spec   corev1.Container
	phases []phase
	began  time.Time
	checks int
}

func (s *scripted) now() (now phase) {
	for _, p := range s.phases {
		if time.Since(s.began) >= time.Duration(p.from)*time.Second {
			now = p
		}
	}
	return now
}

func (s *scripted) pods() podSet {
	now := s.now()
	status := corev1.ContainerStatus{RestartCount: now.restarts, Ready: now.pod == ready}
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{s.spec}}}
	switch now.pod {
	case ready:
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		fallthrough
	case unready:
		status.State.Running = &corev1.ContainerStateRunning{}
	case backingOff:
		status.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{ExitCode: 1}
		fallthrough
	case creating:
		status.State.Waiting = &corev1.ContainerStateWaiting{}
	}
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{status}
	return podSet{pod}
}

func (*scripted) changed() <-chan struct{}      { return nil }
func (*scripted) missing(context.Context) error { return nil }

func (s *scripted) check(ctx context.Context) error {
	s.checks++
	if s.now().hangs {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	if s.now().fails {
		return errors.New("no")
	}
	return nil
}

// monitorOf learns a healthy application, which then goes through the phases.
func monitorOf(t *testing.T, spec corev1.Container, phases []phase) (*monitor, *scripted) {
	app := &scripted{spec: spec}
	m := &monitor{app: app, check: app.check, patience: DefaultPatience}
	if err := m.learn(t.Context(), stepTimeout); err != nil {
		t.Fatal(err)
	}
	app.phases, app.began, app.checks = phases, time.Now(), 0
	return m, app
}

// probed fails its readiness probe within 20 seconds, and its liveness probe within 65.
var probed = corev1.Container{
	ReadinessProbe: &corev1.Probe{PeriodSeconds: 5, TimeoutSeconds: 5, FailureThreshold: 3, SuccessThreshold: 1},
	LivenessProbe:  &corev1.Probe{PeriodSeconds: 10, TimeoutSeconds: 5, FailureThreshold: 6},
}

func TestRecoveryIsJudgedOnlyOnTheApplicationsOwnTime(t *testing.T) {
	const healthy, unhealthy, unjudged = "healthy", "unhealthy", "unjudged"
	for name, c := range map[string]struct {
		spec   corev1.Container
		phases []phase
		want   string
		by     int // seconds
	}{
		"nothing is wrong":          {probed, nil, healthy, 0},
		"kubelet's longest backoff": {probed, []phase{{pod: creating}, {from: 125}}, healthy, 130},
		"a long crash backoff":      {probed, []phase{{pod: backingOff, restarts: 4}, {from: 80, restarts: 5}}, healthy, 85},
		"one crash that began under the fault": {probed,
			[]phase{{pod: backingOff}, {from: 1, pod: backingOff, restarts: 1}, {from: 21, restarts: 2}}, healthy, 26},
		"the liveness probe cures it": {probed, []phase{{pod: unready}, {from: 65, restarts: 1}}, healthy, 70},
		"a slow start with no probes": {corev1.Container{},
			[]phase{{pod: creating}, {from: 5, restarts: 1, fails: true}, {from: 35, restarts: 1}}, healthy, 40},
		"a crash loop": {probed,
			[]phase{{pod: creating}, {from: 2, pod: backingOff, restarts: 1}, {from: 12, pod: backingOff, restarts: 2}}, unhealthy, 17},
		"the check fails for good":   {probed, []phase{{fails: true}}, unhealthy, 30},
		"the check hangs for good":   {probed, []phase{{hangs: true}}, unhealthy, 100},
		"it never turns ready":       {probed, []phase{{pod: unready}}, unhealthy, 85},
		"its volume is never set up": {probed, []phase{{pod: creating}}, unjudged, 185},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, app := monitorOf(t, c.spec, c.phases)
				err := m.awaitHealth(t.Context(), stepTimeout)
				got := healthy
				if _, judged := errors.AsType[*unhealthyError](err); judged {
					got = unhealthy
				} else if err != nil {
					got = unjudged
				}
				if took := time.Since(app.began); got != c.want || took > time.Duration(c.by)*time.Second {
					t.Errorf("%s after %s (%v), want %s within %d s", got, took, err, c.want, c.by)
				}
			})
		})
	}
}

func TestHoldGivesAProbeItsTimeAndNoMore(t *testing.T) {
	for name, c := range map[string]struct {
		phases         []phase
		harmed, misled bool
		by, mostChecks int
	}{
		"nothing is wrong":         {nil, false, false, 3, 3},
		"the probe never notices":  {[]phase{{fails: true}}, true, true, 30, 10},
		"the check hangs":          {[]phase{{hangs: true}}, true, true, 50, 4},
		"the probe notices late":   {[]phase{{fails: true}, {from: 22, pod: unready, fails: true}}, true, false, 26, 9},
		"the check passes again":   {[]phase{{fails: true}, {from: 10}}, true, false, 14, 6},
		"kubelet is retrying":      {[]phase{{pod: creating}}, true, false, 3, 0},
		"a restart between checks": {[]phase{{}, {from: 2, restarts: 1}}, true, false, 3, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m, app := monitorOf(t, probed, c.phases)
				if err := m.hold(t.Context(), 3*time.Second); err != nil {
					t.Fatal(err)
				}
				if m.harmed() != c.harmed || m.misled > 0 != c.misled {
					t.Errorf("harmed is %v and misled %s, want %v and %v", m.harmed(), m.misled, c.harmed, c.misled)
				}
				if took := time.Since(app.began); took < 3*time.Second || took > time.Duration(c.by)*time.Second || app.checks > c.mostChecks {
					t.Errorf("took %s and %d checks, want from 3 to %d s and at most %d", took, app.checks, c.by, c.mostChecks)
				}
			})
		})
	}
}

func TestWithNoCheckHoldWaitsForTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := monitorOf(t, probed, []phase{{}, {from: 18, pod: unready}})
		m.check = nil
		if err := m.hold(t.Context(), 3*time.Second); err != nil || !m.harmed() {
			t.Errorf("harmed is %v (%v), though the pod turned unready", m.harmed(), err)
		}
	})
}

func TestAnInterruptedCheckHasNotFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := monitorOf(t, probed, []phase{{hangs: true}})
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		if err := m.hold(ctx, time.Minute); !errors.Is(err, context.Canceled) || m.harmed() {
			t.Errorf("got %v, and harmed is %v", err, m.harmed())
		}
	})
}

func TestACheckThatCannotRunIsReportedAtOnce(t *testing.T) {
	checks := 0
	m := &monitor{app: &scripted{}, patience: time.Millisecond, check: func(context.Context) error {
		checks++
		_, err := Shell{}.Run(t.Context(), "./no-such-check.sh")
		return err
	}}
	if _, exited := errors.AsType[*exec.ExitError](m.learn(t.Context(), stepTimeout)); !exited || checks != 1 {
		t.Errorf("it ran %d times, and the shell's error came back: %v", checks, exited)
	}
}
