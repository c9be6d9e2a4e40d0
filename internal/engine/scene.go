package engine

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/volume"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// scene returns what a rule's hooks work with. The caller holds the mutex.
func (s *subject) scene(r *run) faults.Scene {
	scene := faults.Scene{
		Rule: r.rule, Host: s.engine.Host, Cluster: s.engine.Cluster.For(s.notes.Ref), Ledger: ledger{s, r},
		Since: r.FirstFired, Luck: r.Luck(), Healed: r.healed, Pace: &r.pace,
	}
	if s.volume != nil {
		scene.Volume = faultVolume{s.volume}
	}
	return scene
}

func (s *subject) sceneNow(r *run) faults.Scene {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scene(r)
}

// faultVolume is a volume as faults see it.
type faultVolume struct{ *volume.Volume }

func (v faultVolume) Shape() faults.Shape {
	state := v.State()
	shape := faults.Shape{Filesystem: faults.Filesystem(state.Filesystem), Inline: state.Inline()}
	if state.Block {
		shape.Filesystem = faults.RawBlock
	}
	return shape
}

func (v faultVolume) Space() (total, free int64, err error) {
	usage, err := v.Usage()
	return usage.Total, usage.Free, err
}

func (v faultVolume) FreeInodes() (int64, error) {
	usage, err := v.Usage()
	return usage.FreeInodes, err
}

// ledger is a rule's share of its subject's notes.
type ledger struct {
	subject *subject
	run     *run
}

func (l ledger) Record(m faults.Mark) error {
	return l.subject.edit(func() bool {
		if existing := l.run.mark(m.Target); existing != nil {
			existing.Mark = m
		} else {
			l.run.Marks = append(l.run.Marks, &mark{Mark: m})
		}
		l.keep()
		return true
	})
}

func (l ledger) Mark(target string) (faults.Mark, bool) {
	l.subject.mu.Lock()
	defer l.subject.mu.Unlock()
	if m := l.run.mark(target); m != nil {
		return m.Mark, true
	}
	return faults.Mark{}, false
}

func (l ledger) Owe(request proto.Message) error {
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
