package timeline

import (
	"cmp"
	"context"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

const (
	claimKind  = "PersistentVolumeClaim"
	volumeKind = "PersistentVolume"
)

func claimTarget(name string) string { return faulttest.Claim("", name).String() }
func isClaim(target string) bool     { return strings.HasPrefix(target, claimTarget("")) }
func isNode(target string) bool      { return strings.HasPrefix(target, faulttest.Node("").String()) }

// event notes the occurrences of an event since it was last seen.
func (b *builder) event(event *corev1.Event, first, last time.Time) {
	news := occurrencesOf(event) - b.occurrences[event.UID]
	if news <= 0 {
		return
	}
	b.occurrences[event.UID] += news
	if i, seen := b.folded[event.UID]; seen {
		b.Events[i].Last = last
		b.Events[i].Count += news
		return
	}
	about := event.InvolvedObject
	object := strings.ToLower(about.Kind) + "/" + about.Name
	switch about.Kind {
	case claimKind:
		object = claimTarget(about.Name)
		b.claims[names.VolumePrefix+string(about.UID)] = object // the one trace of a claim that is gone
	case volumeKind:
		object = faulttest.Volume(about.Name).String()
	}
	b.folded[event.UID] = len(b.Events)
	b.Events = append(b.Events, Event{Time: first, Event: faulttest.Event{
		Object: object, Type: event.Type, Reason: event.Reason, Message: event.Message, Count: news, Last: last,
	}})
}

func occurrencesOf(event *corev1.Event) int32 {
	if event.Series != nil {
		return event.Series.Count
	}
	return max(event.Count, 1)
}

// eventSoFar notes an event at the times that it gives itself.
func (b *builder) eventSoFar(event *corev1.Event) {
	first := cmp.Or(event.EventTime.Time, event.FirstTimestamp.Time, event.CreationTimestamp.Time)
	// Most stamps are in whole seconds, but client-go ends an event's name with its time in nanoseconds.
	nanoseconds, err := strconv.ParseInt(event.Name[strings.LastIndex(event.Name, ".")+1:], 16, 64)
	if exact := time.Unix(0, nanoseconds); err == nil && exact.Unix() == first.Unix() {
		first = exact
	}
	last := event.LastTimestamp.Time
	if event.Series != nil {
		last = event.Series.LastObservedTime.Time
	}
	if last.Before(first) {
		last = first
	}
	b.event(event, first, last)
}

// addClusterEvents adds the events of the namespace's volumes, and those of rules on Nodes.
// Such objects have no namespace, so Kubernetes files their events under "default".
func (b *builder) addClusterEvents(ctx context.Context, kube kubernetes.Interface) {
	list, err := kube.CoreV1().Events(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.namespace="})
	if err != nil {
		b.missing("The events of PersistentVolumes and Nodes are missing: %v", err)
		return
	}
	for _, event := range list.Items {
		about := event.InvolvedObject
		isOurVolume := about.Kind == volumeKind && b.claims[about.Name] != ""
		if isOurVolume || about.Kind == "Node" && event.Source.Component == faults.DriverName {
			b.eventSoFar(&event)
		}
	}
}

// inNamespace keeps the events of Nodes and PersistentVolumes out of the namespace "default".
func inNamespace(event *corev1.Event) bool { return event.InvolvedObject.Namespace != "" }
