package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// pathCheckInterval is how often a path= that matches nothing is looked for again.
const pathCheckInterval = 2 * time.Second

// layerRules is what a file layer has been told.
type layerRules struct {
	layer FileLayer
	rules []FileRule
	// changes counts the other events after which the kernel's caches could hide a
	// fault: an after= that has passed, or damage to the files below.
	changes int64
}

func (l layerRules) equal(other layerRules) bool {
	return l.layer == other.layer && l.changes == other.changes &&
		slices.EqualFunc(l.rules, other.rules, func(a, b FileRule) bool { return a.Key == b.Key })
}

// chooseLayer decides whether the next pod gets the file layer. The caller holds
// the volume's lock.
func (v *volumeRules) chooseLayer() {
	f, now := v.names(), v.engine.Clock.Now()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.volume.UseFileLayer(v.AlwaysLayer || slices.ContainsFunc(v.Rules, func(r *rule) bool {
		return r.parsed.Fault.Needs.FileLayer && r.phase(f, now).live()
	}))
}

// tellLayer hands the file rules to the volume's layer, if they or it have changed.
func (v *volumeRules) tellLayer(ctx context.Context) {
	v.telling.Lock()
	defer v.telling.Unlock()
	next := layerRules{layer: v.volume.FileLayer()}
	if next.layer != nil {
		next.rules, next.changes = v.fileRules()
	}
	if next.equal(v.told) {
		return
	}
	v.report() // The layer may have been lost.
	if next.layer == nil {
		v.told = next
		return
	}
	// A new driver must find the keys under which the layer counts.
	v.logFailure("storing the rules", v.save())
	err := next.layer.SetRules(context.WithoutCancel(ctx), next.rules)
	v.logFailure("giving the file layer its rules", err)
	v.locked(func() {
		for _, r := range v.Rules {
			if r.parsed.Fault.File != nil {
				r.strikeErr = err
			}
		}
	})
	if err != nil {
		v.told = layerRules{}
		v.wakeAfter(retryInterval)
		return
	}
	v.told = next
}

// fileRules returns the rules that a layer should have. A mount is a file rule's
// first chance, so this starts the after= of those that are new.
func (v *volumeRules) fileRules() (rules []FileRule, changes int64) {
	f, now := v.names(), v.engine.Clock.Now()
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, r := range v.Rules {
		if r.parsed.Fault.Damage != nil {
			changes += r.confirmedFirings()
		}
		if r.parsed.Fault.File == nil || !r.phase(f, now).live() {
			continue
		}
		if r.LayerKey == "" {
			r.LayerKey, r.FirstChance = rand.Text(), cmp.Or(r.FirstChance, now)
			v.markUnsavedLocked(SurvivesKill)
		}
		if !now.Before(r.parsed.Opens(r.Progress)) {
			changes++
		}
		rules = append(rules, FileRule{Key: r.LayerKey, Rule: r.parsed, Progress: r.Progress})
	}
	return rules, changes
}

// collectFileCounts brings the file rules up to date with what their layer has counted.
func (v *volumeRules) collectFileCounts() {
	if !slices.ContainsFunc(v.rules(), func(r *rule) bool { return r.parsed.Fault.File != nil }) {
		return
	}
	// Reading under the mutex keeps an older reading from overtaking a newer one.
	v.mu.Lock()
	defer v.mu.Unlock()
	counts := v.volume.FileCounts()
	for _, r := range v.Rules {
		if r.LayerKey == "" {
			continue
		}
		count := counts[r.LayerKey]
		r.holding = count.Holding
		if count.Panicked {
			r.strikeErr = fmt.Errorf("%w in the file layer, which is a bug in the driver", errPanic)
		}
		if count.Chances > r.Chances || count.Fired > r.Fired {
			v.engine.OnFire(r.parsed.Fault, max(count.Fired-r.Fired, 0))
			r.Progress = count.Progress
			v.markUnsavedLocked(SurvivesKill)
		}
	}
}

// FinishFileStrike does the driver's part of a strike in a volume's file layer, while
// the operation waits. It takes no lock on the volume, whose holder may be waiting
// for the layer to stop.
func (e *Engine) FinishFileStrike(ctx context.Context, id VolumeID, key string) error {
	v, err := e.volume(id)
	if err != nil {
		return err
	}
	var r *rule
	v.locked(func() {
		if i := slices.IndexFunc(v.Rules, func(r *rule) bool { return r.LayerKey == key }); i >= 0 {
			r = v.Rules[i]
			r.running++
		}
	})
	if r == nil {
		return fmt.Errorf("volume %s no longer has the rule", id)
	}
	v.collectFileCounts()
	err = contain(func() error {
		env := v.env(r)
		if err := env.UndoLog.Record(faults.UndoRecord{}); err != nil {
			return err
		}
		return r.parsed.Fault.File.Finish(ctx, env)
	})
	v.locked(func() {
		r.running--
		r.strikeErr = err
	})
	v.wakeAfter(0)
	return err
}

// checkPaths puts it in the status when a file rule's path= lies in a directory that
// the volume does not have. The usual cause is a path as the pod sees it.
func (v *volumeRules) checkPaths() {
	for _, r := range v.rules() {
		directory := r.parsed.Directory()
		if r.parsed.Fault.File == nil || directory == "" {
			continue
		}
		f, now := v.facts(), v.engine.Clock.Now()
		var untried bool
		v.locked(func() { untried = r.Chances == 0 && r.phase(f, now) == armed })
		hint := ""
		if untried && len(f.Targets) > 0 {
			if exists, err := v.roles().Files.HasDirectory(directory); err == nil && !exists {
				hint = fmt.Sprintf("path= matches no file: the volume has no directory %q. "+
					"A path starts at the volume's root, not at the pod's mount path", directory)
				v.wakeAfter(pathCheckInterval)
			}
		}
		v.locked(func() { r.hint = hint })
	}
}
