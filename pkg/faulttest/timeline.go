package faulttest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Moment is one entry of a timeline: a call or an event.
type Moment struct {
	Time time.Time `json:"time"`
	// Target is the claim, or the volume if that has none.
	Target Target `json:"target"`
	Call   *Call  `json:"call,omitempty"`
	// Gap is the time from the end of the volume's previous call, polls aside, to the start
	// of this one. A retry counts from the try before it, so that its caller's backoff shows.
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
	// Last is its latest occurrence.
	Last time.Time `json:"last"`
}

// IsPoll reports whether the moment is a call that only reads, such as kubelet's
// NodeGetVolumeStats, and that succeeded with no rule firing in it.
func (m Moment) IsPoll() bool {
	return m.Call != nil && !m.Call.RPC.Changes() && m.Call.Succeeded() && len(m.Call.Rules) == 0
}

// End is when a call was answered, or when an event last occurred. It is now for a call that has no answer.
func (m Moment) End() time.Time {
	switch {
	case m.Event != nil:
		return m.Event.Last
	case m.Call.Finished:
		return m.Time.Add(m.Call.Duration)
	}
	return time.Now()
}

// Timeline merges the calls of the targets' volumes with the events of those volumes,
// their claims and their pods. If some are missing, the rest come with the error.
func (c *Client) Timeline(ctx context.Context, targets Targets) ([]Moment, error) {
	chains, err := c.traced(ctx, targets)
	if err != nil {
		return nil, err
	}
	calls, callsErr := c.calls(ctx, chains...)
	events, eventsErr := each(chains, func(ch *chain) ([]corev1.Event, error) { return c.events(ctx, ch) })
	moments, seen := []Moment{}, map[types.UID]bool{}
	for i, ch := range chains {
		// A pod with two claims has its events once.
		own := slices.DeleteFunc(events[i], func(event corev1.Event) bool { return seen[event.UID] })
		for _, event := range own {
			seen[event.UID] = true
		}
		for _, moment := range timeline(ch.ownCalls(calls), own) {
			moment.Target = ch.home().Target
			moments = append(moments, moment)
		}
	}
	slices.SortStableFunc(moments, func(a, b Moment) int { return a.Time.Compare(b.Time) })
	return moments, errors.Join(callsErr, advise(eventsErr))
}

// timeline returns one volume's calls, and then its events.
func timeline(calls []Call, events []corev1.Event) (moments []Moment) {
	var last *Call // that was no poll
	latest := map[faults.RPC]*Call{}
	for i, disorder := range trace.Disorder(calls) {
		call := &calls[i]
		moment := Moment{Time: call.Start, Call: call, Disorder: disorder}
		previous := latest[call.RPC]
		if moment.Retry = previous != nil && !previous.Succeeded(); !moment.Retry {
			previous = cmp.Or(last, call)
		}
		moment.Gap = max(call.Start.Sub(previous.Start.Add(previous.Duration)), 0)
		latest[call.RPC], moments = call, append(moments, moment)
		if !moment.IsPoll() {
			last = call
		}
	}
	for _, event := range events {
		when := event.EventTime.Time
		if when.IsZero() {
			// This stamp is in whole seconds, and an event follows the call that caused it.
			when = event.FirstTimestamp.Add(time.Second - time.Millisecond)
		}
		object := strings.ToLower(event.InvolvedObject.Kind) + "/" + event.InvolvedObject.Name
		if kind := faults.Source(event.InvolvedObject.Kind); kind == faults.FromClaim || kind == faults.FromVolume {
			object = Target{Kind: kind}.kindName() // the moment's target says which
		}
		series := ptr.Deref(event.Series, corev1.EventSeries{})
		moments = append(moments, Moment{Time: when, Event: &Event{
			Object: object,
			Type:   event.Type, Reason: event.Reason, Message: event.Message, Count: max(event.Count, series.Count, 1),
			Last: slices.MaxFunc([]time.Time{when, event.LastTimestamp.Time, series.LastObservedTime.Time}, time.Time.Compare),
		}})
	}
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
	users, podsErr := c.reader().pods(ctx, claim.Namespace, "")

	involved := map[types.UID]bool{claim.UID: true}
	for _, pod := range users {
		// Once the claim is gone, a pod that names it uses a new claim of the same name.
		involved[pod.UID] = ch.claim != nil && pods.Uses(pod, claim.Name)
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
