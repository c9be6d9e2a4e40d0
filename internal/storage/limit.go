package storage

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/storage/room"
)

// This file has the ways in which room.Disk's guard stops a staged volume from
// filling the node's disk.

// watch puts a volume that is staged under the guard.
func (v *Volume) watch() {
	device := v.device.Load()
	g := &guarded{id: v.id, limiter: deviceLimiter{v, device}}
	if !v.State().Block {
		g.limiter = newFilesystemLimiter(v, device.Name())
	}
	v.replaceGuarded(g)
	v.store.disk.Watch(g)
}

// unwatch undoes watch, and lifts any limit.
func (v *Volume) unwatch() {
	if g := v.replaceGuarded(nil); g != nil {
		// A volume that has failed cannot tell, and takes no writes anyway.
		if usage, err := g.Measure(); err == nil && usage.Withheld > 0 {
			_ = g.limiter.lift()
		}
	}
}

// replaceGuarded returns once the guard has stopped acting on the old one.
func (v *Volume) replaceGuarded(next *guarded) (old *guarded) {
	old = v.guarded.Swap(next)
	if old != nil {
		v.store.disk.Forget(old)
		old.end()
	}
	return old
}

// Starved reports whether the volume's writes fail, or soon will, because the
// node's disk is nearly full. It needs no lock.
func (v *Volume) Starved() bool {
	g := v.guarded.Load()
	return g != nil && v.store.disk.Starved(g)
}

// CheckUnlimited fails while the guard withholds some of the volume's free space,
// which may come back at any time. It needs no lock.
func (v *Volume) CheckUnlimited() error {
	if g := v.guarded.Load(); g != nil && v.store.disk.Limited(g) {
		return failf(ErrWrongState, "the volume's free space is limited, as the disk of node %s is nearly full", v.store.Node)
	}
	return nil
}

// limiter is room.Volume for one way of using a volume.
type limiter interface {
	measure() (room.Usage, error)
	limit(ceiling int64) error
	lift() error
	settle() (used int64, err error)
}

// guarded is a room.Volume for as long as a volume stays staged. The guard does
// not take the volume's lock, since pods go on writing while a call holds that.
type guarded struct {
	id      ID
	limiter limiter

	mu    sync.RWMutex // Read-locked during each action, so that end can wait for it.
	ended bool
}

func (g *guarded) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended = true
}

func (g *guarded) unlessEnded(action func() error) error {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ended {
		return nil
	}
	return action()
}

func (g *guarded) String() string               { return string(g.id) }
func (g *guarded) Measure() (room.Usage, error) { return g.limiter.measure() }
func (g *guarded) Lift() error                  { return g.unlessEnded(g.limiter.lift) }

func (g *guarded) Limit(ceiling int64) error {
	return g.unlessEnded(func() error {
		before, _ := g.Measure()
		err := g.limiter.limit(ceiling)
		if after, _ := g.Measure(); before.Withheld == 0 && after.Withheld > 0 {
			slog.Warn("limiting a volume's writes, as the node's disk is nearly full", "volume", g.id)
		}
		return err
	})
}

func (g *guarded) Settle() (used int64, err error) {
	err = g.unlessEnded(func() (err error) {
		used, err = g.limiter.settle()
		return err
	})
	return used, err
}

// deviceLimiter stops a raw block volume, which has no free space to withhold,
// by making its device read-only.
type deviceLimiter struct {
	v      *Volume
	device *loop.Device
}

func (d deviceLimiter) measure() (room.Usage, error) {
	dirty := d.device.Dirty()
	allocated := room.Allocated(d.v.imagePath())
	usage := room.Usage{Used: allocated + dirty, Allocated: allocated}
	unused := max(d.v.State().imageSize()-usage.Used, 0)
	refusing, err := d.device.RefusesWrites()
	if refusing {
		usage.Withheld = max(unused, BlockSize)
	} else {
		usage.Free = unused
	}
	return usage, err
}

func (d deviceLimiter) limit(ceiling int64) error {
	usage, err := d.measure()
	if err != nil {
		return err
	}
	return d.device.RefuseWrites(usage.Used >= ceiling)
}

func (d deviceLimiter) lift() error { return d.device.RefuseWrites(false) }

func (d deviceLimiter) settle() (used int64, err error) {
	usage, err := d.measure()
	return usage.Used, errors.Join(err, d.device.Sync())
}
