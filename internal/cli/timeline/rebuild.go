package timeline

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
)

// Rebuild makes a namespace's timeline from what the cluster and the nodes' traces still
// hold. It starts at since or, if that is zero, with the first thing that it finds.
func Rebuild(ctx context.Context, cluster *sandbox.Cluster, namespace string, since time.Time) (*Timeline, error) {
	core, all := cluster.Kube.CoreV1(), metav1.ListOptions{}
	pods, podsErr := core.Pods(namespace).List(ctx, all)
	claims, claimsErr := core.PersistentVolumeClaims(namespace).List(ctx, all)
	events, eventsErr := core.Events(namespace).List(ctx, all)
	if err := errors.Join(podsErr, claimsErr, eventsErr); err != nil {
		return nil, err
	}

	b := newBuilder(namespace, since)
	b.End = time.Now()
	b.missing("Kubernetes keeps only the last change of readiness and the last restart of each pod that is still there, and events for about an hour.")
	for _, pod := range pods.Items {
		b.podSoFar(&pod)
	}
	for _, claim := range claims.Items {
		b.volumeOf(&claim)
	}
	for _, event := range events.Items {
		if inNamespace(&event) {
			b.eventSoFar(&event)
		}
	}
	b.addCalls(ctx, cluster.Faults)
	if since.IsZero() {
		b.Start = b.earliest() // before the Nodes' events come in, which go back to other people's tests
	}
	b.addClusterEvents(ctx, cluster.Kube)
	b.announcements(b.Events)
	nodes, err := core.Nodes().List(ctx, all)
	if err != nil {
		b.missing("The rules that Nodes have now are missing: %v", err)
		nodes = &corev1.NodeList{}
	}
	b.settle(claims.Items, nodes.Items)
	return b.finish(), ctx.Err()
}

// earliest is the time of the first event or call. A pod can be far older than any record
// of it, so its age counts only when there is nothing else.
func (b *builder) earliest() time.Time {
	first := b.End
	note := func(t time.Time) {
		if t.Before(first) {
			first = t
		}
	}
	for _, event := range b.Events {
		note(event.Time)
	}
	for _, call := range b.Calls {
		note(call.Start)
	}
	if first.Equal(b.End) {
		for _, stretch := range b.Readiness {
			note(stretch.Start)
		}
	}
	return first
}
