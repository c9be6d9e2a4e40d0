package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

type containerOf struct {
	pod  types.UID
	name string
}

// pod notes what has changed since the pod was last seen.
func (b *builder) pod(pod *corev1.Pod, now time.Time) {
	for _, container := range containersOf(pod) {
		key := containerOf{pod.UID, container.Name}
		if before, seen := b.restarts[key]; seen && container.RestartCount > before {
			b.restart(pod, container, now)
		}
		b.restarts[key] = container.RestartCount
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		b.podGone(pod, now)
		return
	}
	state, reason := stateOf(pod)
	b.enter(pod, state, reason, now)
}

// podSoFar notes the little that a pod's status says of its past.
func (b *builder) podSoFar(pod *corev1.Pod) {
	for _, container := range containersOf(pod) {
		if last := container.LastTerminationState.Terminated; last != nil && container.RestartCount > 0 {
			b.restart(pod, container, last.FinishedAt.Time)
		}
	}
	since := pod.CreationTimestamp.Time
	if changed := readyCondition(pod).LastTransitionTime.Time; changed.After(since) {
		b.enter(pod, Unknown, "", since)
		since = changed
	}
	b.pod(pod, since)
}

func (b *builder) enter(pod *corev1.Pod, state PodState, reason string, now time.Time) {
	if i, open := b.stretches[pod.UID]; open && b.Readiness[i].State == state && b.Readiness[i].Reason == reason {
		return
	}
	b.podGone(pod, now)
	b.stretches[pod.UID] = len(b.Readiness)
	b.Readiness = append(b.Readiness, Readiness{Pod: pod.Name, Start: now, State: state, Reason: reason})
}

func (b *builder) podGone(pod *corev1.Pod, now time.Time) {
	if i, open := b.stretches[pod.UID]; open {
		b.Readiness[i].End = now
		delete(b.stretches, pod.UID)
	}
}

func (b *builder) restart(pod *corev1.Pod, container corev1.ContainerStatus, when time.Time) {
	restart := Restart{Time: when, Pod: pod.Name, Container: container.Name}
	if last := container.LastTerminationState.Terminated; last != nil {
		restart.Reason = fmt.Sprintf("%s, exit code %d", cmp.Or(last.Reason, "ended"), last.ExitCode)
	}
	b.Restarts = append(b.Restarts, restart)
}

func stateOf(pod *corev1.Pod) (state PodState, reason string) {
	switch {
	case pod.DeletionTimestamp != nil:
		return Terminating, ""
	case readyCondition(pod).Status == corev1.ConditionTrue:
		return Ready, ""
	}
	for _, container := range containersOf(pod) {
		if waiting := container.State.Waiting; waiting != nil {
			return NotReady, waiting.Reason
		}
	}
	return NotReady, string(pod.Status.Phase)
}

func readyCondition(pod *corev1.Pod) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReady {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}
