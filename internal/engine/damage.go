package engine

import (
	"context"
	"time"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// meets reports whether the volume is set up as far as a fault's Damage needs.
func (s *subject) meets(fault *faults.Fault) bool {
	switch fault.Damage.While {
	case faults.WhileStaged:
		return s.volume.Staged()
	case faults.WhilePublished:
		return len(s.volume.State().Targets) > 0 && (!fault.Needs.FileLayer || s.volume.Layered())
	case faults.Always:
	}
	return true
}

// damage gives a rule that needs no call its chance, and makes its damage.
func (s *subject) damage(ctx context.Context, r *run) {
	damage := r.rule.Fault.Damage
	if !s.meets(r.rule.Fault) {
		s.logFailure("storing the rules", s.edit(func() (changed bool) {
			changed, r.Passed = r.Passed, false
			return changed
		}))
		return
	}
	var struck bool
	if !s.holds(func() bool {
		struck = len(r.Marks) > 0
		return !r.Passed && s.usable(r, s.notes.Ref.Claim, time.Now())
	}) {
		return
	}
	if !struck {
		if damage.Blocked != nil {
			if err := damage.Blocked(ctx, s.sceneNow(r)); err != nil {
				s.noteObstacle(r, err)
				return
			}
		}
		if !s.holds(func() bool { return s.damageChance(r) }) {
			return
		}
	}
	s.apply(ctx, r)
}

// damageChance is chance for a Damage, which has one in each mount. The caller
// holds the mutex.
func (s *subject) damageChance(r *run) bool {
	chances := r.Chances
	if s.chance(r, journal.SurvivesPowerLoss) {
		if r.rule.Fault.Damage.CuredByGrowth && r.FilesystemSize == 0 {
			r.FilesystemSize = s.volume.State().FilesystemSize
		}
		return true
	}
	if r.Passed = r.Chances > chances; r.Passed {
		s.logFailure("storing the rules", s.save(journal.SurvivesKill))
	} else {
		s.wake(time.Until(r.rule.Opens(r.Progress)))
	}
	return false
}

func (s *subject) apply(ctx context.Context, r *run) {
	s.mu.Lock()
	m, scene, wait := r.Marks[0], s.scene(r), time.Until(r.due)
	wanted := !m.Applied || m.Continues
	if wanted && wait > 0 {
		s.wake(wait)
	}
	s.mu.Unlock()
	if !wanted || wait > 0 {
		return
	}
	damage := r.rule.Fault.Damage
	again, err := damage.Apply(ctx, scene)
	if err == nil {
		err = s.edit(func() bool {
			changed := !m.Applied || m.Continues != (again > 0)
			m.Applied, m.Continues, r.due = true, again > 0, time.Now().Add(again)
			if again > 0 {
				s.wake(again)
			}
			return changed
		})
	}
	s.noteObstacle(r, err)
	if err == nil && damage.Instant {
		s.undo(ctx, []*run{r}, func(*run) bool { return true })
	}
}
