package engine

import (
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// run is a rule on one subject, with its past and what it has left behind. Its
// subject's mutex guards it, but for rule, healed and pace.
type run struct {
	Text   string        `json:"rule"`
	Source faults.Source `json:"source"`
	faults.Progress
	Removed bool `json:"removed,omitempty"`
	// Passed is set when a Damage let its present chance go.
	Passed bool `json:"passed,omitempty"`
	// FilesystemSize is the size at the first strike, for a Damage that growth
	// cures; and Cured says that it has.
	FilesystemSize int64   `json:"filesystemSize,omitempty"`
	Cured          bool    `json:"cured,omitempty"`
	Marks          []*mark `json:"marks,omitempty"`
	Debts          []debt  `json:"debts,omitempty"`

	rule   faults.Rule
	healed chan struct{}
	pace   faults.Pace
	// blocking counts the calls that the rule is holding up.
	blocking int
	// due is when a Damage wants to be applied again.
	due time.Time
	// obstacle is why the last reconcile could not make or undo the rule's
	// damage, and met is the same for the one in progress.
	obstacle, met error
}

type mark struct {
	faults.UndoRecord
	// Applied says that a Damage is in force, and Continues that Apply is due
	// to run again all the same.
	Applied   bool `json:"applied,omitempty"`
	Continues bool `json:"continues,omitempty"`
}

func newRun(rule faults.Rule) *run {
	return &run{Text: rule.String(), Progress: rule.Start(), rule: rule, healed: make(chan struct{})}
}

// revive completes a run that was read from disk.
func (r *run) revive() error {
	rule, err := faults.ParseStored(r.Text)
	if err != nil {
		return err
	}
	r.rule, r.healed = rule, make(chan struct{})
	if damage := r.rule.Fault.Damage; damage != nil && r.rule.Fault.Redo != nil {
		for _, m := range r.Marks {
			m.Applied = false
		}
	}
	return nil
}

func (r *run) remove() {
	r.Removed = true
	r.release()
}

// release lets go of whatever the rule is holding up.
func (r *run) release() {
	select {
	case <-r.healed:
	default:
		close(r.healed)
	}
}

func (r *run) hasHistory() bool   { return !r.FirstChance.IsZero() || r.hasLeftovers() }
func (r *run) hasLeftovers() bool { return len(r.Marks) > 0 || len(r.Debts) > 0 }

// over reports whether the rule has healed, by hand or by itself.
func (r *run) over(now time.Time) bool {
	return r.Removed || r.Cured || r.rule.Expired(r.Progress, now)
}

// inForce reports whether the rule may still fire, or keep what it has done.
func (r *run) inForce(now time.Time) bool {
	fault := r.rule.Fault
	lasting := fault.Call == nil || fault.Call.Lasting
	return !r.over(now) && (!r.rule.Spent(r.Progress) || r.blocking > 0 || lasting && r.hasLeftovers())
}

func (r *run) mark(target string) *mark {
	if i := slices.IndexFunc(r.Marks, func(m *mark) bool { return m.Target == target }); i >= 0 {
		return r.Marks[i]
	}
	return nil
}
