package timeline

import (
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// A fault's window has two sources. The status on a claim or a Node is exact, but only
// for someone who watches it. The driver's events stay for an hour, and also tell of
// inline volumes and of those whose claim is gone.

type ruleOn struct{ target, rule string }

// window returns the rule's open window, which it opens if there is none.
func (b *builder) window(key ruleOn, now time.Time) *Fault {
	if _, open := b.windows[key]; !open {
		b.windows[key] = len(b.Faults)
		b.Faults = append(b.Faults, Fault{Target: key.target, Rule: key.rule, Set: now})
	}
	return &b.Faults[b.windows[key]]
}

func (b *builder) fired(key ruleOn, now time.Time) {
	if window := b.window(key, now); window.Fired.IsZero() {
		window.Fired = now
	}
}

func (b *builder) ended(key ruleOn, now time.Time) {
	if i, open := b.windows[key]; open {
		b.Faults[i].Ended = now
		delete(b.windows, key)
	}
}

// isDormant is true for a rule that is only there to get a volume its layer.
func isDormant(text string) bool {
	rule, err := faults.ParseStored(text)
	return err == nil && rule.Dormant().String() == text
}

// rulesOf returns the rules that the driver has accepted on an object.
func rulesOf(object metav1.Object) []faults.RuleStatus {
	status, _ := faults.ParseStatus(object.GetAnnotations()[faults.StatusKey]) // None, or a spoilt one, lists no rule.
	return slices.DeleteFunc(status.Rules, func(r faults.RuleStatus) bool { return r.State == faults.Refused })
}

// status opens and closes a target's windows to agree with its status.
func (b *builder) status(target string, rules []faults.RuleStatus, now time.Time) {
	inForce := map[ruleOn]bool{}
	for _, rule := range rules {
		key := ruleOn{target, rule.Rule}
		if rule.State == faults.Done && b.done[key] {
			continue
		}
		b.window(key, now)
		if rule.Fired > 0 {
			b.fired(key, now)
		}
		inForce[key] = rule.State != faults.Done
	}
	for key := range b.windows {
		if key.target == target && !inForce[key] {
			b.ended(key, now)
		}
	}
	b.rememberDone(target, rules)
}

// rememberDone keeps a finished rule, which stays in the status until it is removed,
// from counting as a new strike each time that its object changes.
func (b *builder) rememberDone(target string, rules []faults.RuleStatus) {
	for key := range b.done {
		if key.target == target {
			delete(b.done, key)
		}
	}
	for _, rule := range rules {
		b.done[ruleOn{target, rule.Rule}] = rule.State == faults.Done
	}
}

// announcements works out windows from the driver's events. Repeats of an event are folded
// into one, so of a rule that was set many times only the first and the last window are known.
func (b *builder) announcements(events []Event) {
	var occurrences []Event
	for _, event := range events {
		occurrences = append(occurrences, event)
		if event.Count > 1 {
			event.Time = event.Last
			occurrences = append(occurrences, event)
		}
	}
	// The time of a repeat is in whole seconds, so several often share one.
	order := []string{faults.EventArmed, faults.EventFired, faults.EventHealed}
	slices.SortStableFunc(occurrences, func(x, y Event) int { return slices.Index(order, x.Reason) - slices.Index(order, y.Reason) })
	sortByTime(occurrences, func(e Event) time.Time { return e.Time })
	for _, event := range occurrences {
		_, rule, _ := strings.Cut(event.Message, ": ")
		switch key := (ruleOn{event.Object, rule}); event.Reason {
		case faults.EventArmed:
			b.window(key, event.Time)
		case faults.EventFired:
			b.fired(key, event.Time)
		case faults.EventHealed:
			b.ended(key, event.Time)
		}
	}
}

// settle compares the windows that events left open with the rules that are in force now.
func (b *builder) settle(claims []corev1.PersistentVolumeClaim, nodes []corev1.Node) {
	rules := map[string][]faults.RuleStatus{}
	for _, claim := range claims {
		rules[claimTarget(claim.Name)] = rulesOf(&claim)
	}
	for _, node := range nodes {
		rules[faulttest.Node(node.Name).String()] = rulesOf(&node)
	}
	inForce := map[ruleOn]bool{}
	for _, target := range slices.Sorted(maps.Keys(rules)) {
		for _, rule := range rules[target] {
			key := ruleOn{target, rule.Rule}
			inForce[key] = rule.State != faults.Done
			if _, open := b.windows[key]; open || !inForce[key] {
				continue
			}
			b.missing("No event says when %s was set on %s.", key.rule, key.target)
			b.window(key, b.End)
			if rule.Fired > 0 {
				b.fired(key, b.End)
			}
		}
	}
	for i, window := range b.Faults {
		key := ruleOn{window.Target, window.Rule}
		if window.Ended.IsZero() && (isClaim(key.target) || isNode(key.target)) && !inForce[key] {
			b.missing("No event says when %s ended on %s.", key.rule, key.target)
			b.Faults[i].Ended = slices.MaxFunc([]time.Time{window.Set, window.Fired}, time.Time.Compare)
		}
	}
}
