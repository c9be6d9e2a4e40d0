package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// retryInterval is the pause before work that could not be done is tried again.
	retryInterval = time.Second
	// reservationLife is how long counts are kept for a volume that was never
	// created. Its caller retries within minutes, or has given up.
	reservationLife = time.Hour
)

// wake asks for a reconcile no later than this. The caller holds the mutex.
func (s *subject) wake(in time.Duration) {
	at := time.Now().Add(in)
	if s.closed || !s.wakeAt.IsZero() && s.wakeAt.Before(at) {
		return
	}
	s.wakeAt = at
	if s.timer == nil {
		s.timer = time.AfterFunc(in, s.reconcileNow)
	} else {
		s.timer.Reset(in)
	}
}

func (s *subject) schedule(in time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wake(in)
}

// reconcileNow is reconcile for a caller that does not hold the volume's lock.
func (s *subject) reconcileNow() {
	s.mu.Lock()
	s.wakeAt = time.Time{}
	for _, r := range s.notes.Runs {
		if r.over(time.Now()) {
			r.release() // Before the lock, which a blocked call may hold.
		}
	}
	s.mu.Unlock()
	unlock, _ := s.engine.Store.Lock(context.Background(), s.id()) // Only a context can fail it.
	defer unlock()
	if s.isCurrent() {
		s.reconcile(s.engine.background)
		s.expireReservation()
	}
}

// isCurrent reports whether the volume is still in the store.
func (s *subject) isCurrent() bool {
	if s.volume == nil {
		return true
	}
	current, _ := s.engine.subject(s.id())
	return current == s
}

func (s *subject) expireReservation() {
	if s.volume == nil || s.volume.State().Created {
		return
	}
	s.mu.Lock()
	left := reservationLife - time.Since(s.lastCall)
	s.wake(max(left, retryInterval))
	s.mu.Unlock()
	if left <= 0 {
		s.discard()
	}
}

// discard deletes a volume that is only a reservation.
func (s *subject) discard() {
	s.logFailure("dropping a reservation", s.engine.Store.Delete(s.id()))
	s.engine.Sync(s.id())
}

// reconcile brings the kernel in line with the rules. It is the only way in
// which damage is made outside a call, or healed at all. The caller holds the
// volume's lock.
func (s *subject) reconcile(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	s.logFailure("reading the source's rules", s.inherit())
	if runs := s.runs(); len(runs) > 0 {
		s.heal(ctx, runs, func(r *run) bool { return !r.inForce(time.Now()) })
		for _, r := range runs {
			if r.rule.Fault.Damage != nil {
				s.damage(ctx, r)
			}
		}
		s.tidy()
	}
	s.hookLayer()
}

// tidy ends a reconcile: it drops the removed rules that have left nothing, sets
// the timer and reports.
func (s *subject) tidy() {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.notes.Runs)
	s.notes.Runs = slices.DeleteFunc(s.notes.Runs, func(r *run) bool { return r.Removed && !r.hasLeftovers() })
	if len(s.notes.Runs) != before {
		s.logFailure("storing the rules", s.save(journal.SurvivesKill))
	}
	for _, r := range s.notes.Runs {
		r.obstacle, r.met = r.met, nil
		if expiry, known := r.rule.Expiry(r.Progress); r.over(time.Now()) {
			r.release()
		} else if known {
			s.wake(time.Until(expiry))
		}
	}
	s.report()
}

// heal undoes the damage and pays the debts of the runs that have ended. Damage
// whose mount has gone is undone whatever its rule.
func (s *subject) heal(ctx context.Context, runs []*run, ended func(*run) bool) {
	type owed struct {
		run *run
		debt
	}
	var debts []owed
	s.mu.Lock()
	for _, r := range runs {
		r.Cured = r.Cured || r.FilesystemSize > 0 && s.volume.State().FilesystemSize > r.FilesystemSize
		for _, d := range r.Debts {
			// An inline volume's pod may go with no further call, and with it the rule.
			if ended(r) || d.Undoes && s.volume.State().Inline() && slices.Contains(s.notes.Doubtful, d.Step) {
				debts = append(debts, owed{r, d})
			}
		}
	}
	s.mu.Unlock()
	slices.SortStableFunc(debts, func(a, b owed) int { return cmp.Compare(a.order(), b.order()) })

	s.undo(ctx, runs, ended)
	for _, d := range debts {
		s.noteObstacle(d.run, s.pay(ctx, d.run, d.debt))
		s.undo(ctx, runs, ended)
	}
}

func (s *subject) undo(ctx context.Context, runs []*run, ended func(*run) bool) {
	for _, r := range slices.Backward(runs) {
		s.mu.Lock()
		scene := s.scene(r)
		marks := slices.DeleteFunc(slices.Clone(r.Marks), func(m *mark) bool { return !ended(r) && !s.outlived(r, m) })
		s.mu.Unlock()
		for _, m := range marks {
			var err error
			if undo := r.rule.Fault.Undo; undo != nil {
				err = undo(ctx, scene, m.UndoRecord)
			}
			if err == nil {
				err = s.edit(func() bool { s.dropMark(r, m); return true })
			}
			s.noteObstacle(r, err)
		}
	}
}

// outlived reports whether a mark's time has passed though its rule holds.
func (s *subject) outlived(r *run, m *mark) bool {
	if damage := r.rule.Fault.Damage; damage != nil {
		return !s.meets(r.rule.Fault) || damage.Instant && m.Applied
	}
	if r.rule.Fault.File != nil {
		return r.blocking == 0 // A file fault's damage is made within its operation.
	}
	return m.Target != "" && !slices.Contains(s.volume.Targets(), m.Target)
}

// dropMark forgets undone damage. Another rule may have shared it, so the rest
// are applied again. The caller holds the mutex.
func (s *subject) dropMark(r *run, undone *mark) {
	r.Marks = slices.DeleteFunc(r.Marks, func(m *mark) bool { return m == undone })
	r.met = nil
	for _, other := range s.notes.Runs {
		if damage := other.rule.Fault.Damage; damage != nil && !damage.Instant && len(other.Marks) > 0 {
			other.Marks[0].Continues = true
		}
	}
}

// noteObstacle shows a failure in the rule's status, and tries again later
// unless only a call can change the outcome.
func (s *subject) noteObstacle(r *run, err error) {
	if err == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	r.met = err
	if !errors.Is(err, faults.ErrAwaitingRemount) && !errors.Is(err, storage.ErrNotFound) {
		s.wake(retryInterval)
	}
}
