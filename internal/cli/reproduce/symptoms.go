package reproduce

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// This file has the steps that watch the cluster for a fault's signs.

// patience is how long a call must stay unanswered, or unmade, to count as
// such. A healthy one takes milliseconds.
const patience = 3 * time.Second

// Shows reports whether text contains a symptom, in which "…" stands for anything.
func Shows(text, symptom string) bool {
	for part := range strings.SplitSeq(symptom, "…") {
		var found bool
		if _, text, found = strings.Cut(text, part); !found {
			return false
		}
	}
	return true
}

func (p *Player) symptom(ctx context.Context, _ Step) error {
	symptom := p.example.Fault.Symptom
	switch symptom.Where {
	case faults.PodEvent, faults.ClaimEvent, faults.VolumeEvent:
		return p.event(ctx, Step{Argument: symptom.Text})
	default:
		return p.answer(ctx, Step{Argument: symptom.Text})
	}
}

func (p *Player) event(ctx context.Context, step Step) error {
	event, err := p.box.WaitWarning(ctx, fmt.Sprintf("an event with %q", step.Argument), func(event corev1.Event) bool {
		return fromKubernetes(event) && Shows(event.Message, step.Argument)
	})
	if err != nil {
		return err
	}
	p.found("%s event %s: %s", event.InvolvedObject.Kind, event.Reason, strings.TrimSpace(event.Message))
	return nil
}

// fromKubernetes is false for the events in which the driver tells of its rules.
func fromKubernetes(event corev1.Event) bool {
	return !strings.HasPrefix(event.Reason, "Fault") && event.Source.Component != faults.DriverName
}

func (p *Player) answer(ctx context.Context, step Step) error {
	var answer string
	err := poll.Until(ctx, fmt.Sprintf("the driver to answer %q", step.Argument), func() error {
		calls, err := p.box.Faults.Calls(ctx, p.claim())
		for _, call := range slices.Backward(calls) {
			answer = string(call.RPC) + ": " + call.Result()
			if call.Duration > patience {
				answer += fmt.Sprintf(" (after %s)", call.Duration.Round(time.Second))
			}
			if (call.Finished || time.Since(call.Start) > patience) && Shows(answer, step.Argument) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("none of %d calls matches", len(calls)))
	})
	if err != nil {
		return err
	}
	return p.foundUnreported(ctx, "the driver's trace shows "+strings.TrimSpace(answer))
}

func (p *Player) never(ctx context.Context, step Step) error {
	pod, err := p.example.Object("pod/" + p.pod)
	if err != nil {
		return err
	}
	if err := p.box.WaitGone(ctx, pod); err != nil {
		return err
	}
	select {
	case <-time.After(patience): // there is no condition to wait on for what does not happen
	case <-ctx.Done():
		return ctx.Err()
	}
	calls, err := p.box.Faults.Calls(ctx, p.claim())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(calls, func(call faulttest.Call) bool { return string(call.RPC) == step.Argument }) {
		return fmt.Errorf("%s was called", step.Argument)
	}
	return p.foundUnreported(ctx, fmt.Sprintf("the pod has been gone for %s, and %s has not been called", patience, step.Argument))
}

// foundUnreported notes a finding, and that Kubernetes is silent about it, if it is.
func (p *Player) foundUnreported(ctx context.Context, finding string) error {
	const silence = "Kubernetes reports nothing: there is no warning event"
	warnings, err := p.box.Warnings(ctx)
	if err != nil {
		return err
	}
	warnings = slices.DeleteFunc(warnings, func(event corev1.Event) bool {
		return slices.ContainsFunc(p.oldWarnings, func(old corev1.Event) bool { return old.UID == event.UID })
	})
	if !slices.ContainsFunc(warnings, fromKubernetes) && !slices.Contains(p.Findings, silence) {
		p.found(silence)
	}
	p.found("%s", finding)
	return nil
}

// see takes "OBJECT JSONPATH TEXT". The object "pv" is the claim's volume.
func (p *Player) see(ctx context.Context, step Step) error {
	words := strings.SplitN(step.Argument, " ", 3)
	if len(words) != 3 {
		return errors.New("want an object, a JSON path and a text")
	}
	reference, field, expected := words[0], words[1], words[2]
	path := jsonpath.New(field)
	if err := path.Parse(field); err != nil {
		return err
	}
	object, err := p.example.Object(reference)
	if reference == "pv" {
		object, err = &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "PersistentVolume"}}, nil
		object.SetName(p.volume)
	}
	if err != nil {
		return err
	}
	return poll.Until(ctx, fmt.Sprintf("%s of %s to be %q", field, reference, expected), func() error {
		current, err := p.box.Get(ctx, object)
		if err != nil {
			return err
		}
		var value bytes.Buffer
		if err := path.Execute(&value, current.Object); err != nil {
			return err
		}
		if !Shows(value.String(), expected) {
			return fmt.Errorf("it is %q", value.String())
		}
		p.found("%s %s: %s", object.GetKind(), strings.Trim(field, "{.}"), value.String())
		return nil
	})
}

// health looks where each version of kubelet reports it: in the pod's status from
// Kubernetes 1.37, and before that in an event.
func (p *Player) health(ctx context.Context, step Step) error {
	pod, err := p.box.WaitRunning(ctx, p.pod)
	if err != nil {
		return err
	}
	node, err := p.box.Kube.CoreV1().Nodes().Get(ctx, pod.Spec.NodeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion)
	if err != nil {
		return err
	}
	if kubelet.LessThan(version.MajorMinor(1, 37)) {
		return p.event(ctx, step)
	}
	return p.see(ctx, Step{Argument: "pod/" + p.pod + " {.status.volumeHealth} " + step.Argument})
}
