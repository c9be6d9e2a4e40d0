package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/internal/layers/fusefs"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// layerRuns returns the rules that need the file layer. The caller holds the mutex.
func (s *subject) layerRuns() []*run {
	now := time.Now()
	return slices.DeleteFunc(slices.Clone(s.notes.Runs), func(r *run) bool {
		return !r.rule.Fault.Needs.FileLayer || !s.usable(r, s.notes.Ref.Claim, now)
	})
}

// chooseLayer decides whether the next pod gets the file layer. The caller holds
// the volume's lock.
func (s *subject) chooseLayer() {
	var mount storage.LayerMounter
	if s.holds(func() bool { return s.notes.AlwaysLayer || len(s.layerRuns()) > 0 }) {
		mount = func(backing, mountPoint string) (storage.Layer, error) { return fusefs.Mount(backing, mountPoint) }
	}
	s.volume.UseLayer(mount)
}

// layerObstacle says why a rule cannot reach the running pod.
func (s *subject) layerObstacle(r *run) error {
	if s.volume == nil || !r.rule.Fault.Needs.FileLayer || len(s.volume.State().Targets) == 0 || r.hasLeftovers() {
		return nil
	}
	if !s.volume.Layered() {
		return errors.New("the running pod has no file layer: replace the pod, or use the StorageClass faultcsi-fuse")
	}
	if layer := s.volume.Layer(); layer == nil || layer.Stale() {
		return errors.New("the running pod's file layer is stale: replace the pod")
	}
	return nil
}

// layerHook lets a volume's rules strike the operations of one layer.
type layerHook struct {
	subject *subject
	layer   *fusefs.Layer
	runs    []*run
	// changes counts the other events after which the kernel's caches could hide
	// a fault: an after= that has passed, or damage to the files below.
	changes int64
}

// hookLayer tells the layer when its rules have changed. The caller holds the
// volume's lock.
func (s *subject) hookLayer() {
	if s.volume == nil {
		return
	}
	hook := layerHook{subject: s}
	hook.layer, _ = s.volume.Layer().(*fusefs.Layer)
	s.mu.Lock()
	if hook.layer != nil && !hook.layer.Stale() {
		hook.collect()
	}
	same := hook.layer == s.hooked.layer && slices.Equal(hook.runs, s.hooked.runs) && hook.changes == s.hooked.changes
	s.hooked = hook
	s.mu.Unlock()
	switch {
	case hook.layer == nil || same:
	case len(hook.runs) == 0:
		hook.layer.SetHook(nil)
	default:
		hook.layer.SetHook(hook)
	}
}

// collect finds the hook's rules, and starts the after= of those that are new to
// a mount. The caller holds the mutex.
func (h *layerHook) collect() {
	s, now := h.subject, time.Now()
	for _, r := range s.notes.Runs {
		if r.rule.Fault.Damage != nil {
			h.changes += r.Fired
		}
	}
	for _, r := range s.layerRuns() {
		if r.rule.Fault.File == nil {
			continue
		}
		h.runs = append(h.runs, r)
		if r.FirstChance.IsZero() {
			r.FirstChance = now
			s.logFailure("storing the rules", s.save(journal.SurvivesKill))
		}
		if wait := r.rule.Opens(r.Progress).Sub(now); wait > 0 {
			s.wake(wait)
		} else {
			h.changes++
		}
	}
}

// File implements faults.FileHook. Rules strike in the order written, until one
// fails the operation. It must not wait for the volume's lock, whose holder may
// be waiting for the layer to stop.
func (h layerHook) File(ctx context.Context, request faults.FileRequest) (effect faults.FileEffect) {
	for _, r := range h.runs {
		hooks := r.rule.Fault.File
		if !hooks.When(r.rule, request) {
			continue
		}
		began := time.Now()
		scene, fired := h.subject.beginStrike(r)
		if !fired {
			continue
		}
		hooks.Strike(ctx, faults.FileFiring{Firing: scene.Firing, Pace: &r.pace, Began: began}, request, &effect)
		if tear := effect.Tear; tear != nil {
			effect.Tear = func() {
				defer h.subject.endStrike(r)
				h.subject.logFailure("storing the rules", scene.UndoLog.Record(faults.UndoRecord{}))
				h.subject.logFailure("cutting the power", hooks.Finish(ctx, scene))
			}
			break
		}
		if h.subject.endStrike(r); effect.Errno != 0 {
			break
		}
	}
	return effect
}

// Watches implements faults.FileHook.
func (h layerHook) Watches(request faults.FileRequest) bool {
	return slices.ContainsFunc(h.runs, func(r *run) bool { return r.rule.Fault.File.When(r.rule, request) })
}

// beginStrike gives a rule its chance. Until endStrike, it counts as in force.
func (s *subject) beginStrike(r *run) (scene faults.Env, fired bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.chance(r, journal.SurvivesKill) {
		return scene, false
	}
	r.blocking++
	scene = s.scene(r)
	return scene, true
}

func (s *subject) endStrike(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.blocking--; r.blocking == 0 && r.rule.Spent(r.Progress) || r.hasLeftovers() {
		s.wake(0)
	}
}
