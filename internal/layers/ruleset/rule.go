//go:build linux

package ruleset

import (
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/faultcsi/faultcsi/internal/layers/counts"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// rule is a rule for one stretch of time in force.
type rule struct {
	faults.Rule
	key  string
	set  *Set
	slot *counts.Slot
	pace faults.Pace
	// blocks is Rule.Blocks.
	blocks faults.Extents

	// These are all that a chance reads, unless it fires.
	seed   int64
	odds   faults.Odds
	opens  time.Time
	opened atomic.Bool // after= has passed
	over   atomic.Bool // it will not fire again

	firing sync.Mutex // Makes times= exact, and guards expiry.
	expiry *time.Timer
	healed chan struct{}
}

func newRule(set *Set, from Rule, slot *counts.Slot) *rule {
	progress := slot.Count().Progress
	r := &rule{
		Rule: from.Rule, key: from.Key, set: set, slot: slot, blocks: from.Blocks, healed: make(chan struct{}),
		seed: progress.Seed, odds: from.Rule.Odds(), opens: from.Rule.Opens(from.Progress),
	}
	r.firing.Lock()
	defer r.firing.Unlock()
	r.settle(progress, time.Now())
	return r
}

// settle applies times= and for= to the progress. The caller holds r.firing.
func (r *rule) settle(p faults.Progress, now time.Time) {
	if r.Spent(p) || r.Expired(p, now) {
		r.over.Store(true)
	}
	if expiry, known := r.Expiry(p); known && r.expiry == nil {
		r.expiry = time.AfterFunc(expiry.Sub(now), func() { r.set.expire(r) })
	}
}

// heal lets go of all that the rule holds, and keeps it from firing again.
func (r *rule) heal() {
	r.firing.Lock()
	defer r.firing.Unlock()
	r.over.Store(true)
	if r.expiry != nil {
		r.expiry.Stop()
	}
	close(r.healed)
}

// needsDriver is true of a rule that only the driver could end or complete.
func (r *rule) needsDriver() bool {
	if disk := r.Fault.Disk; disk != nil {
		return disk.Stalls != nil
	}
	return r.Fault.File.Holds || r.Fault.File.Finish != nil
}

// isOpen reports whether after= has passed. Once it has, it reads no clock.
func (r *rule) isOpen() bool {
	if !r.opened.Load() && !time.Now().Before(r.opens) {
		r.opened.Store(true)
	}
	return r.opened.Load()
}

// chance returns the number of this chance if the odds make it fire, and else 0.
// It is on the path of every operation, and takes no lock.
func (r *rule) chance() int64 {
	if r.over.Load() || !r.isOpen() {
		return 0
	}
	if number := r.slot.Chance(); r.odds.Fires(r.seed, number) {
		return number
	}
	return 0
}

// fire counts a firing, unless times= or for= has run out meanwhile.
func (r *rule) fire(chance int64) (firing faults.LayerFiring, fired bool) {
	r.firing.Lock()
	defer r.firing.Unlock()
	now := time.Now()
	if r.settle(r.slot.Count().Progress, now); r.over.Load() {
		return firing, false
	}
	r.slot.Fire(now)
	p := r.slot.Count().Progress
	r.settle(p, now)
	r.set.driver.Changed(p.Fired == 1)
	p.Chances = chance
	return faults.LayerFiring{
		Firing: faults.Firing{Rule: r.Rule, FirstFired: p.FirstFired, Random: p.Random(), Healed: r.healed},
		Pace:   &r.pace, Began: now,
	}, true
}

// notePanic takes what recover has returned after the rule's hook.
func (r *rule) notePanic(cause any) {
	slog.Error("recovered from a panic in a layer's rule", "rule", r.String(), "panic", cause, "stack", string(debug.Stack()))
	r.slot.NotePanic()
}

func (r *rule) letGo() {
	if r.slot.LetGo() {
		r.set.driver.Changed(r.over.Load())
	}
}
