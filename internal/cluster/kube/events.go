package kube

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Warn records a Warning event on a volume's claim.
func (c *Cluster) Warn(ref engine.Ref, reason, message string) {
	c.reports.events.Event(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: ref.Namespace, Name: ref.Claim, UID: types.UID(ref.UID),
	}}, corev1.EventTypeWarning, reason, message)
}

// announce records an event for each difference between two statuses. The
// messages hold no counts, so that repeats fold into one event.
func announce(events record.EventRecorder, on object, before, now faults.Status) {
	if now.Error != "" && (now.Error != before.Error || now.Text != before.Text) {
		events.Eventf(on, corev1.EventTypeWarning, "InvalidRules", "Invalid %s on the %s: %s", faults.RulesKey, now.Source, now.Error)
	}
	if now.State == faults.AwaitingRemount && before.State != now.State {
		events.Event(on, corev1.EventTypeWarning, "FaultAwaitingRemount", now.Reason)
	}
	find := func(in faults.Status, rule faults.RuleStatus) faults.RuleStatus {
		if i := slices.IndexFunc(in.Rules, func(r faults.RuleStatus) bool { return r.Rule == rule.Rule }); i >= 0 {
			return in.Rules[i]
		}
		return faults.RuleStatus{}
	}
	for _, rule := range now.Rules {
		was := find(before, rule)
		if was.Fired == 0 && rule.Fired > 0 {
			events.Eventf(on, corev1.EventTypeNormal, faults.EventFired, "Fired: %s", rule.Rule)
		}
		if was.State == rule.State {
			continue
		}
		switch rule.State {
		case faults.Armed:
			events.Eventf(on, corev1.EventTypeNormal, faults.EventArmed, "Armed: %s", rule.Rule)
		case faults.Refused:
			events.Eventf(on, corev1.EventTypeWarning, "FaultRefused", "Refused: %s: %s", rule.Rule, rule.Reason)
		case faults.Pending:
			events.Eventf(on, corev1.EventTypeNormal, "FaultPending", "Pending: %s: %s", rule.Rule, rule.Reason)
		case faults.AwaitingRemount:
			events.Eventf(on, corev1.EventTypeNormal, "FaultAwaitingRemount", "Heals when the pod is replaced: %s", rule.Rule)
		case faults.Done:
			events.Eventf(on, corev1.EventTypeNormal, faults.EventHealed, "Healed: %s", rule.Rule)
		}
	}
	for _, rule := range before.Rules {
		if rule.Fired > 0 && rule.State != faults.Done && find(now, rule).Rule == "" {
			events.Eventf(on, corev1.EventTypeNormal, faults.EventHealed, "Healed: %s", rule.Rule)
		}
	}
}
