package faulttest

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Healing is the outcome of Heal or HealAll.
type Healing struct {
	// Changed lists the objects whose rules were changed.
	Changed []Target `json:"changed"`
	// AwaitingRemount has the volumes that need a new pod: for the rules listed, or
	// for the Reason in their status.
	AwaitingRemount []Report `json:"awaitingRemount,omitempty"`
	// Lasting has the damage that no healing undoes.
	Lasting []Damage `json:"lasting,omitempty"`
	// NoDriver is set if the rules were removed while faultcsi is not installed.
	NoDriver bool `json:"noDriver,omitempty"`
}

// Damage is what a removed rule has done to a volume for good.
type Damage struct {
	Target Target `json:"target"`
	Fault  string `json:"fault"`
	// Fired is 0 if the rule had not fired by its last status, which can be a second old.
	Fired int64 `json:"fired"`
	// Remedy says what it takes to recover.
	Remedy string `json:"remedy"`
}

// merged joins the healings of several targets, and passes their error on.
func merged(healings []Healing, err error) (Healing, error) {
	var all Healing
	for _, h := range healings {
		all.Changed, all.NoDriver = append(all.Changed, h.Changed...), all.NoDriver || h.NoDriver
		all.AwaitingRemount, all.Lasting = append(all.AwaitingRemount, h.AwaitingRemount...), append(all.Lasting, h.Lasting...)
	}
	all.Changed = sortedSet(all.Changed)
	return all, err
}

func sortedSet(targets []Target) []Target {
	slices.SortFunc(targets, func(a, b Target) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.String(), b.String()))
	})
	return slices.Compact(targets)
}

// Whole reports whether every volume is as it was, with nothing left for the user to do.
func (h Healing) Whole() bool { return len(h.Remarks()) == 0 }

// Remark says in words what keeps one target from being whole.
type Remark struct {
	Target Target
	Text   string
}

// Remarks describes all that keeps the healing from being whole.
func (h Healing) Remarks() []Remark {
	var remarks []Remark
	add := func(target Target, format string, args ...any) {
		if remark := (Remark{target, fmt.Sprintf(format, args...)}); !slices.Contains(remarks, remark) {
			remarks = append(remarks, remark)
		}
	}
	for _, report := range h.AwaitingRemount {
		if report.State == faults.AwaitingRemount {
			add(report.Target, "the volume needs a new pod: %s", report.Reason)
		}
		for _, rule := range report.Rules {
			add(report.Target, "replace the pod to finish healing %s", rule.Fault)
		}
	}
	for _, damage := range h.Lasting {
		if damage.Fired > 0 {
			add(damage.Target, "the damage of %s stays: %s", damage.Fault, damage.Remedy)
		} else {
			add(damage.Target, "%s was not seen to fire; if it just did, its damage stays: %s", damage.Fault, damage.Remedy)
		}
	}
	for _, target := range h.Changed {
		if h.NoDriver {
			add(target, "faultcsi is not installed, so any damage stays until it is")
		}
	}
	return remarks
}

func (h Healing) notes() []string {
	var lines []string
	for _, remark := range h.Remarks() {
		lines = append(lines, remark.Target.String()+": "+remark.Text)
	}
	return lines
}

// remedy is empty for a fault whose damage can be undone.
func remedy(fault *faults.Fault) string {
	switch {
	case fault.Healing == faults.Never:
		return "only the application, or a backup, can repair the data"
	case fault.Healing == faults.WithNewClaim:
		return "delete the claim and create a new one"
	case fault.Destructive:
		return "data that it lost does not come back"
	}
	return ""
}

// noteWhatIsLeft compares the chains with the reports from before their rules were removed.
func (h *Healing) noteWhatIsLeft(before []Report, chains []*chain, which filter) {
	h.AwaitingRemount, h.Lasting = nil, nil
	earlier := map[Target]faults.Status{}
	for _, report := range before {
		earlier[report.Target] = report.Status
	}
	for _, ch := range chains {
		now := Report{Target: ch.home().Target, Status: ch.currentStatus()}
		for _, listed := range earlier[now.Target].Rules {
			if damage, lasts := ch.lastingDamage(listed, now.Status); lasts && which.picksText(listed.Rule) {
				h.Lasting = append(h.Lasting, damage)
			}
		}
		now.Rules = slices.DeleteFunc(now.Rules, func(rule faults.RuleStatus) bool {
			return !rule.Removed || rule.State != faults.AwaitingRemount || !which.picksText(rule.Rule)
		})
		if len(now.Rules) > 0 || now.State == faults.AwaitingRemount {
			h.AwaitingRemount = append(h.AwaitingRemount, now)
		}
	}
}

// lastingDamage reports whether a rule of the earlier status has gone and left damage for good.
func (ch *chain) lastingDamage(earlier faults.RuleStatus, now faults.Status) (Damage, bool) {
	rule, err := faults.ParseStored(earlier.Rule)
	if err != nil || remedy(rule.Fault) == "" {
		return Damage{}, false
	}
	if _, stillSet := findRule(now, rule); stillSet {
		return Damage{}, false
	}
	damage := Damage{Target: ch.home().Target, Fault: rule.Fault.Name, Fired: earlier.Fired, Remedy: remedy(rule.Fault)}
	for _, removed := range now.Rules {
		if removed.Rule == earlier.Rule {
			damage.Fired = max(damage.Fired, removed.Fired)
		}
	}
	// A rule that needs a new pod is still listed if it fired at the last moment. The others leave no trace.
	unsure := rule.Fault.Healing != faults.WithNewPod && earlier.State != faults.Refused && ch.served() && (ch.released() || ch.isNamedBy(rule))
	return damage, damage.Fired > 0 || unsure
}
