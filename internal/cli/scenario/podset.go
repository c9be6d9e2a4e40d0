package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/pods"
)

// statusLag is how long a busy kubelet may take to report what a probe has found.
const statusLag = 5 * time.Second

// podSet is an application's pods at one moment, in the order of their names.
type podSet []*corev1.Pod

// unready says why fewer than want pods are ready, or one of them is not.
func (set podSet) unready(want int) error {
	for _, pod := range set {
		switch {
		case pod.DeletionTimestamp != nil:
			return fmt.Errorf("pod %s is being deleted", pod.Name)
		case !pods.Ready(*pod):
			return fmt.Errorf("pod %s is not ready%s", pod.Name, whyUnready(pod))
		}
	}
	if len(set) < max(want, 1) {
		return fmt.Errorf("there are %d of %d pods", len(set), max(want, 1))
	}
	return nil
}

func whyUnready(pod *corev1.Pod) string {
	for _, c := range containersOf(pod) {
		last := c.State.Terminated
		if last == nil && c.State.Running == nil {
			last = c.LastTerminationState.Terminated
		}
		switch {
		case c.finished:
		case last != nil:
			return strings.TrimSpace(fmt.Sprintf(": container %s exited with status %d %s", c.Name, last.ExitCode, last.Message))
		case c.State.Waiting != nil:
			return strings.TrimSpace(fmt.Sprintf(": %s %s", c.State.Waiting.Reason, c.State.Waiting.Message))
		}
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return ": " + condition.Message
		}
	}
	return ""
}

// running reports whether there is anything for a check to ask.
func (set podSet) running() bool {
	return slices.ContainsFunc(set.containers(), func(c container) bool { return c.State.Running != nil })
}

// fingerprint changes when a pod is replaced, restarts a container or changes its readiness,
// even if that is over by the next look.
func (set podSet) fingerprint() string {
	var text strings.Builder
	for _, pod := range set {
		fmt.Fprintln(&text, pod.UID, pod.DeletionTimestamp != nil, pods.Ready(*pod), readySince(pod).Unix())
	}
	for _, c := range set.containers() {
		fmt.Fprintln(&text, c.RestartCount)
	}
	return text.String()
}

func readySince(pod *corev1.Pod) time.Time {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition.LastTransitionTime.Time
		}
	}
	return time.Time{}
}

// startTime is the longest that one of the ready pods took to get so, once its containers ran.
func (set podSet) startTime() (longest time.Duration) {
	for _, pod := range set {
		for _, c := range pod.Status.ContainerStatuses {
			if c.State.Running != nil {
				longest = max(longest, readySince(pod).Sub(c.State.Running.StartedAt.Time))
			}
		}
	}
	return longest
}

// noticeTime is how long a pod may go on saying Ready after its probe would fail.
func (set podSet) noticeTime() (longest time.Duration) {
	for _, c := range set.containers() {
		longest = max(longest, timeToFail(c.spec.ReadinessProbe))
	}
	return longest + statusLag
}

func timeToFail(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	attempt := max(probe.PeriodSeconds, probe.TimeoutSeconds)
	return seconds(attempt)*time.Duration(probe.FailureThreshold) + seconds(probe.TimeoutSeconds)
}

func timeToPass(probe *corev1.Probe) time.Duration {
	if probe == nil {
		return 0
	}
	return seconds(probe.InitialDelaySeconds) + seconds(probe.PeriodSeconds)*time.Duration(probe.SuccessThreshold)
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

// container is a container's status, with what else is known of it.
type container struct {
	corev1.ContainerStatus
	spec corev1.Container
	// key tells it from the container of that name in any other pod.
	key string
	// finished is set for an init container that has done its work.
	finished bool
}

func containersOf(pod *corev1.Pod) (all []container) {
	add := func(specs []corev1.Container, statuses []corev1.ContainerStatus, isInit bool) {
		for _, status := range statuses {
			c := container{ContainerStatus: status, key: string(pod.UID) + "/" + status.Name}
			if i := slices.IndexFunc(specs, func(spec corev1.Container) bool { return spec.Name == status.Name }); i >= 0 {
				c.spec = specs[i]
			}
			c.finished = isInit && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
			all = append(all, c)
		}
	}
	add(pod.Spec.InitContainers, pod.Status.InitContainerStatuses, true)
	add(pod.Spec.Containers, pod.Status.ContainerStatuses, false)
	return all
}

func (set podSet) containers() (all []container) {
	for _, pod := range set {
		all = append(all, containersOf(pod)...)
	}
	return all
}

// starts is how often the container has been started.
func (c container) starts() int32 {
	if c.State.Waiting != nil && c.LastTerminationState.Terminated == nil {
		return c.RestartCount
	}
	return c.RestartCount + 1
}

// starting reports whether the container runs, and has yet to pass its startup probe.
func (c container) starting() bool { return c.State.Running != nil && c.Started != nil && !*c.Started }

// hasBackoff reports whether kubelet would wait 20 seconds or more after the container's next crash.
func (c container) hasBackoff() bool {
	const forgotten = 10 * time.Minute
	last := c.LastTerminationState.Terminated
	return c.RestartCount >= 2 && last != nil && time.Since(last.FinishedAt.Time) < forgotten
}

// startCounts has how often each container had been started at some moment, by its key.
type startCounts map[string]int32

func (set podSet) startCounts() startCounts {
	counts := startCounts{}
	for _, c := range set.containers() {
		counts[c.key] = c.starts()
	}
	return counts
}

// crashing reports whether a container has had a fair chance since then, and is down all the same.
// That takes two starts, since the first may have come before kubelet reported it. The later one
// must be at least its third, which is the first that waits for a backoff.
func (then startCounts) crashing(c container) bool {
	return c.State.Running == nil && !c.finished && c.starts() >= 3 && c.starts()-then[c.key] >= 2
}

// awaitsKubernetes reports whether the next move is not the application's: a pod is yet to be
// made, mounted or removed, or a container waits for kubelet's backoff.
func (set podSet) awaitsKubernetes(want int, then startCounts) bool {
	return len(set) < max(want, 1) || slices.ContainsFunc(set, func(pod *corev1.Pod) bool {
		containers := containersOf(pod)
		switch {
		case pod.DeletionTimestamp != nil:
			return true
		case pods.Finished(*pod) || slices.ContainsFunc(containers, then.crashing):
			return false
		}
		return !podSet{pod}.running() || slices.ContainsFunc(containers, func(c container) bool {
			return c.State.Running == nil && !c.finished && c.starts() > 0
		})
	})
}

// allowance is the time that the running containers' own probes ask for before anyone
// gives up on them. One that has started since then also gets the time of a slow start.
func (set podSet) allowance(then startCounts, slowStart time.Duration) (longest time.Duration) {
	for _, c := range set.containers() {
		if c.State.Running == nil || c.Ready && c.spec.ReadinessProbe != nil {
			continue
		}
		needed := timeToFail(c.spec.LivenessProbe) + timeToPass(c.spec.ReadinessProbe)
		if c.starts() > then[c.key] {
			needed = max(needed, slowStart)
		}
		if c.starting() {
			needed += timeToFail(c.spec.StartupProbe)
		}
		longest = max(longest, needed)
	}
	return longest
}
