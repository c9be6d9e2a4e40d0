package faulttest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Moment is one entry of a timeline: a call or an event.
type Moment struct {
	Time time.Time `json:"time"`
	Call *Call     `json:"call,omitempty"`
	// Gap is the time from the end of the previous call to the start of this one.
	// A retry counts from the try before it, so that its caller's backoff shows.
	Gap time.Duration `json:"gap,omitempty"`
	// Retry is true if the previous call of this kind failed.
	Retry bool `json:"retry,omitempty"`
	// Disorder says how the call breaks the CSI order, if it does.
	Disorder string `json:"disorder,omitempty"`
	Event    *Event `json:"event,omitempty"`
}

// Event is a Kubernetes event, placed at the time of its first occurrence.
type Event struct {
	// Object is pvc, pv or pod/NAME.
	Object  string `json:"object"`
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Count   int32  `json:"count"`
}

// Timeline merges a volume's calls with the events of the volume, its claim and
// its pods. If some are missing, the rest come with the error.
func (c *Client) Timeline(ctx context.Context, target Target) ([]Moment, error) {
	ch, err := c.traced(ctx, target)
	if err != nil {
		return nil, err
	}
	calls, callsErr := c.calls(ctx, ch)
	events, eventsErr := c.events(ctx, ch)
	return timeline(calls, events), errors.Join(callsErr, advise(eventsErr))
}

func timeline(calls []Call, events []corev1.Event) []Moment {
	moments := []Moment{}
	latest := map[faults.RPC]*Call{}
	for i, disorder := range trace.Disorder(calls) {
		call := &calls[i]
		moment := Moment{Time: call.Start, Call: call, Disorder: disorder}
		previous := latest[call.RPC]
		if moment.Retry = previous != nil && !previous.Succeeded(); !moment.Retry {
			previous = &calls[max(i-1, 0)]
		}
		moment.Gap = max(call.Start.Sub(previous.Start.Add(previous.Duration)), 0)
		latest[call.RPC], moments = call, append(moments, moment)
	}
	for _, event := range events {
		when := event.EventTime.Time
		if when.IsZero() {
			// This stamp is in whole seconds, and an event follows the call that caused it.
			when = event.FirstTimestamp.Add(time.Second - time.Millisecond)
		}
		object := strings.ToLower(event.InvolvedObject.Kind) + "/" + event.InvolvedObject.Name
		if ours, ok := kindNames[faults.Source(event.InvolvedObject.Kind)]; ok {
			object = ours.short // there is only one of each
		}
		moments = append(moments, Moment{Time: when, Event: &Event{
			Object: object,
			Type:   event.Type, Reason: event.Reason, Message: event.Message, Count: max(event.Count, 1),
		}})
	}
	slices.SortStableFunc(moments, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	return moments
}

func (c *Client) events(ctx context.Context, ch *chain) ([]corev1.Event, error) {
	volume := ch.volumeName()
	events, err := c.listEvents(ctx, metav1.NamespaceDefault, "involvedObject.kind=PersistentVolume,involvedObject.name="+volume)
	if err != nil {
		return nil, err
	}
	claim := ch.claim
	if claim == nil {
		ref := ch.volume.Spec.ClaimRef
		if ref == nil {
			return events, nil
		}
		claim = &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}}
	}
	nearby, eventsErr := c.listEvents(ctx, claim.Namespace, "involvedObject.kind!=PersistentVolume")
	pods, podsErr := c.reader().pods(ctx, claim.Namespace)

	involved := map[types.UID]bool{claim.UID: true}
	for _, pod := range pods {
		// Once the claim is gone, a pod that names it uses a new claim of the same name.
		involved[pod.UID] = ch.claim != nil && usesClaim(pod, claim.Name)
	}
	for _, event := range nearby {
		if strings.Contains(event.Message, volume) { // finds the pods that are gone
			involved[event.InvolvedObject.UID] = true
		}
	}
	nearby = slices.DeleteFunc(nearby, func(event corev1.Event) bool { return !involved[event.InvolvedObject.UID] })
	return append(events, nearby...), errors.Join(eventsErr, podsErr)
}

func (c *Client) listEvents(ctx context.Context, namespace, fields string) ([]corev1.Event, error) {
	list, err := c.kube.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: fields})
	if err != nil {
		return nil, unlessHidden(err)
	}
	return list.Items, nil
}
