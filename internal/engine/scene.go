package engine

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/damage"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// scene returns what a rule's hooks work with. The caller holds the mutex.
func (s *subject) scene(r *run) faults.Env {
	scene := faults.Env{
		Node: s.engine.Host, Cluster: s.engine.Cluster.For(s.notes.Ref), UndoLog: ledger{s, r},
		Firing: faults.Firing{Rule: r.rule, FirstFired: r.FirstFired, Random: r.Random(), Healed: r.healed},
	}
	if s.volume != nil {
		scene.Volume = rolesOf(s.volume)
	}
	return scene
}

func (s *subject) sceneNow(r *run) faults.Env {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scene(r)
}

// ledger is a rule's share of its subject's notes.
type ledger struct {
	subject *subject
	run     *run
}

func (l ledger) Record(m faults.UndoRecord) error {
	return l.subject.edit(func() bool {
		if existing := l.run.mark(m.Target); existing != nil {
			existing.UndoRecord = m
		} else {
			l.run.Marks = append(l.run.Marks, &mark{UndoRecord: m})
		}
		l.keep()
		return true
	})
}

func (l ledger) Lookup(target string) (faults.UndoRecord, bool) {
	l.subject.mu.Lock()
	defer l.subject.mu.Unlock()
	if m := l.run.mark(target); m != nil {
		return m.UndoRecord, true
	}
	return faults.UndoRecord{}, false
}

func (l ledger) Defer(request proto.Message) error {
	owed, err := newDebt(request)
	if err != nil {
		return err
	}
	return l.subject.edit(func() bool {
		l.subject.cancelDebts(request)
		l.run.Debts = append(l.run.Debts, owed)
		l.keep()
		return true
	})
}

// keep lists the run again if it was removed and dropped while its hook ran.
func (l ledger) keep() {
	if !slices.Contains(l.subject.notes.Runs, l.run) {
		l.subject.notes.Runs = append(l.subject.notes.Runs, l.run)
	}
}

func rolesOf(volume *storage.Volume) faults.Volume {
	roles := damage.On(volume)
	roles.Layer = volume
	return roles
}
