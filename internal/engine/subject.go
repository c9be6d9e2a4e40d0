package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// subject is a volume, or the node, with its rules.
type subject struct {
	engine *Engine
	// volume is nil for the node.
	volume *storage.Volume
	store  func(notes, journal.Durability) error

	// mu guards the rest. It is never held while a fault's hook runs.
	mu       sync.Mutex
	notes    notes
	versions map[faults.Source]uint64
	// invalid is why the strongest setting could not be read.
	invalid  error
	lastCall time.Time
	timer    *time.Timer
	wakeAt   time.Time
	closed   bool
	// hooked are the rules that the file layer was last told of.
	hooked layerHook
}

func (s *subject) restore(stored notes) {
	s.notes, s.versions, s.lastCall = stored, map[faults.Source]uint64{}, time.Now()
	s.notes.Runs = slices.DeleteFunc(s.notes.Runs, func(r *run) bool {
		err := r.revive()
		s.logFailure("loading a rule", err)
		return err != nil
	})
	s.matchRuns()
}

// close stops the timer of a volume that has left the store.
func (s *subject) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, r := range s.notes.Runs {
		r.release()
	}
	if s.timer != nil {
		s.timer.Stop()
	}
}

func (s *subject) id() storage.ID {
	if s.volume == nil {
		return ""
	}
	return s.volume.ID()
}

func (s *subject) ref() Ref {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.notes.Ref
}

func (s *subject) runs() []*run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.notes.Runs)
}

// edit changes the notes, and stores them durably if change reports a change.
func (s *subject) edit(change func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !change() {
		return nil
	}
	return s.save(journal.SurvivesPowerLoss)
}

// holds evaluates a condition under the mutex.
func (s *subject) holds(condition func() bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return condition()
}

// save stores the notes. The caller holds the mutex.
func (s *subject) save(durability journal.Durability) error {
	s.report()
	if err := s.store(s.notes, durability); !errors.Is(err, storage.ErrNotFound) {
		return err
	}
	return nil // The volume has been deleted, and its rules with it.
}

func (s *subject) logFailure(doing string, err error) {
	if err != nil {
		slog.Error(doing+" failed", "volume", s.id(), "error", err)
	}
}

// applySettings puts the strongest setting in force. The caller holds the mutex.
func (s *subject) applySettings() error {
	if s.matchRuns() {
		s.wake(0)
		source, setting := s.notes.strongest()
		slog.Info("rules changed", "volume", s.id(), "source", source, "rules", setting.Text)
	}
	return s.save(journal.SurvivesPowerLoss)
}

// matchRuns makes the runs those of the strongest setting, and reports whether
// they changed. A rule whose text stays the same keeps its run. Invalid text
// arms nothing and heals nothing.
func (s *subject) matchRuns() (changed bool) {
	source, setting := s.notes.strongest()
	rules, err := faults.Parse(setting.Text)
	if setting.BadKey != "" {
		err = errors.New(setting.BadKey)
	}
	if s.invalid = err; err != nil {
		return false
	}
	old := slices.Clone(s.notes.Runs)
	var next []*run
	for _, rule := range rules {
		r := newRun(rule)
		if i := slices.IndexFunc(old, func(o *run) bool { return !o.Removed && o.Text == r.Text }); i >= 0 {
			r = old[i]
			old = slices.Delete(old, i, i+1)
		}
		changed = changed || r.Source != source
		r.Source = source
		next = append(next, r)
	}
	for _, r := range old {
		changed = changed || !r.Removed
		r.remove()
	}
	next = append(next, old...)
	changed = changed || !slices.Equal(next, s.notes.Runs)
	s.notes.Runs = next
	return changed
}

// refuseInvalid is the error of a call that sets a volume up under invalid rules.
func (s *subject) refuseInvalid() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.invalid == nil {
		return nil
	}
	source, _ := s.notes.strongest()
	return invalidRules(source, s.invalid)
}

func invalidRules(source faults.Source, cause error) error {
	// After InvalidArgument the provisioner waits five minutes, which is too
	// long for an annotation that can be mended at once.
	code := codes.FailedPrecondition
	if source == faults.FromParameters {
		code = codes.InvalidArgument
	}
	return status.Error(code, fmt.Sprintf("invalid %s on the %s: %v", faults.RulesKey, source, cause))
}

// refusal says why a rule can never fire here. The caller holds the mutex.
func (s *subject) refusal(r *run) error {
	if err := r.rule.CheckSource(r.Source); err != nil || s.volume == nil || !s.volume.State().Created {
		return err
	}
	return r.rule.CheckShape(rolesOf(s.volume).State.Shape())
}

// usable reports whether a rule is in force for a claim. The caller holds the mutex.
func (s *subject) usable(r *run, claim string, now time.Time) bool {
	return r.inForce(now) && s.refusal(r) == nil && r.rule.CheckNames(claim, s.engine.Store.Node) == nil
}

// chance gives a rule one chance, and stores the outcome before anything acts on
// it. The caller holds the mutex.
func (s *subject) chance(r *run, durability journal.Durability) (fired bool) {
	before := r.Progress
	fired = !r.Removed && r.rule.Chance(&r.Progress, time.Now())
	if fired {
		s.engine.OnFire(r.rule.Fault)
		if damage := r.rule.Fault.Damage; damage != nil {
			r.Marks = []*mark{{}}
		}
		if expiry, known := r.rule.Expiry(r.Progress); known {
			s.wake(time.Until(expiry))
		}
	}
	if r.Progress != before {
		s.logFailure("storing a rule's count", s.save(durability))
	}
	return fired
}
