package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

// style is how an item is drawn: it is a class in page.css. Styles differ in shape or
// pattern, so none relies on its colour.
type style string

const (
	stepped  style = "step"
	armed    style = "armed"
	inForce  style = "fired"
	good     style = "good"
	bad      style = "bad"
	changing style = "changing"
	unknown  style = "unknown"
	restart  style = "restart"
	normal   style = "normal"
	warning  style = "warning"
	answered style = "call"
	failed   style = "failed"
)

// isPoint is true for a symbol, and false for a bar whose length is a time.
func (s style) isPoint() bool { return s == restart || s == normal || s == warning }

// isRoutine is true for what a log can best do without.
func (s style) isRoutine() bool { return s == normal || s == answered || s == unknown }

// item is one thing that happened. The chart and the log are two views of the same items.
type item struct {
	style      style
	start, end time.Time
	text       string
}

// lane is one row of a chart.
type lane struct {
	kind, name string
	items      []item
}

type lanes []lane

func (l *lanes) add(kind, name string, it item) {
	i := slices.IndexFunc(*l, func(row lane) bool { return row.kind == kind && row.name == name })
	if i < 0 {
		i, *l = len(*l), append(*l, lane{kind: kind, name: name})
	}
	(*l)[i].items = append((*l)[i].items, it)
}

func lanesOf(tl *timeline.Timeline) (l lanes) {
	for i, step := range tl.Steps {
		end := tl.End
		if i+1 < len(tl.Steps) {
			end = tl.Steps[i+1].Time
		}
		l.add("Steps", "", item{stepped, step.Time, end, step.What})
	}
	for _, fault := range tl.Faults {
		l.addFault(fault, cmp.Or(fault.Ended, tl.End))
	}
	for _, check := range tl.Checks {
		if check.Passed {
			l.add("Check", "", item{good, check.Start, check.End, "passed" + times(check.Runs)})
		} else {
			l.add("Check", "", item{bad, check.Start, check.End, "failed" + times(check.Runs) + ": " + check.Output})
		}
	}
	l.addPods(tl)
	for _, event := range tl.Events {
		look, text := normal, fmt.Sprintf("%s %s%s: %s", event.Object, event.Reason, times(int(event.Count)), event.Message)
		if event.Type == corev1.EventTypeWarning {
			look = warning
		}
		l.add("Events", "", item{look, event.Time, event.Last, text})
	}
	for _, call := range tl.Calls {
		l.add("CSI calls", "", callItem(call))
	}
	return l
}

func (l *lanes) addFault(fault timeline.Fault, end time.Time) {
	name, _, _ := strings.Cut(fault.Rule, " ")
	what := fault.Rule + " on " + fault.Target
	if fault.Fired.IsZero() {
		l.add("Fault", name, item{armed, fault.Set, end, what + " is set, and does not fire"})
		return
	}
	if fault.Fired.After(fault.Set) {
		l.add("Fault", name, item{armed, fault.Set, fault.Fired, what + " is set"})
	}
	l.add("Fault", name, item{inForce, fault.Fired, end, what + " has fired"})
}

func (l *lanes) addPods(tl *timeline.Timeline) {
	looks := map[timeline.PodState]style{timeline.Ready: good, timeline.NotReady: bad, timeline.Terminating: changing, timeline.Unknown: unknown}
	wasReady := map[string]bool{}
	for _, stretch := range tl.Readiness {
		look := looks[stretch.State]
		wasReady[stretch.Pod] = wasReady[stretch.Pod] || stretch.State == timeline.Ready
		// A pod's first start is no symptom, if it is over before any rule is set.
		if look == bad && !wasReady[stretch.Pod] && len(tl.Faults) > 0 && stretch.End.Before(tl.Faults[0].Set) {
			look = changing
		}
		text := strings.ReplaceAll(string(stretch.State), "-", " ")
		if stretch.Reason != "" {
			text += " (" + stretch.Reason + ")"
		}
		l.add("Pod", stretch.Pod, item{look, stretch.Start, stretch.End, text})
	}
	for _, r := range tl.Restarts {
		l.add("Restarts", "", item{restart, r.Time, r.Time, strings.TrimSuffix(fmt.Sprintf("container %s of %s: %s", r.Container, r.Pod, r.Reason), ": ")})
	}
}

func callItem(call timeline.Call) item {
	it := item{answered, call.Start, call.Start.Add(call.Duration), fmt.Sprintf("%s for %s on %s: %s", call.RPC, call.Target, call.Node, call.Result())}
	if len(call.Rules) > 0 {
		it.text += " [" + strings.Join(call.Rules, "; ") + "]"
	}
	if call.Disorder != "" {
		it.text += " (out of order: " + call.Disorder + ")"
	}
	if !call.Succeeded() || len(call.Rules) > 0 || call.Disorder != "" {
		it.style = failed
	}
	return it
}

func times(n int) string {
	if n <= 1 {
		return ""
	}
	return fmt.Sprintf(" ×%d", n)
}
