package storage

import (
	"errors"
	"log/slog"
	"sync"
	"unsafe"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/storage/room"
)

// This file has the ways in which room.Disk's guard stops a staged volume from
// filling the node's disk.

// watch puts a volume that has just been staged under the guard.
func (v *Volume) watch() {
	g := &guarded{id: v.id, limiter: filesystemLimiter{v}}
	if v.State().Block {
		g.limiter = deviceLimiter{v, v.device.Load()}
	}
	if old := v.guarded.Swap(g); old != nil {
		v.store.disk.Forget(old)
		old.end()
	}
	v.store.disk.Watch(g)
}

// unwatch undoes watch, and lifts any limit, even one that an earlier driver set.
func (v *Volume) unwatch() error {
	if g := v.guarded.Swap(nil); g != nil {
		v.store.disk.Forget(g)
		g.end()
	}
	if device := v.device.Load(); v.State().Block && device != nil {
		return deviceLimiter{v, device}.lift()
	}
	return filesystemLimiter{v}.lift()
}

// Starved reports whether the volume's writes fail, or soon will, because the
// node's disk is nearly full. It needs no lock.
func (v *Volume) Starved() bool {
	g := v.guarded.Load()
	return g != nil && v.store.disk.Starved(g)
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

	mu    sync.Mutex // Held during each action, so that end can wait for it.
	ended bool
}

func (g *guarded) end() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended = true
}

func (g *guarded) unlessEnded(action func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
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

// filesystemLimiter withholds a filesystem's free space with a ballast.
type filesystemLimiter struct{ v *Volume }

var errBallastChanging = errors.New("a ballast changed while the filesystem was measured")

func (f filesystemLimiter) measure() (room.Usage, error) {
	own, other := f.v.ballast(limitMount), f.v.ballast(ballastMount)
	withheld, hidden := own.size(), other.size()
	usage, err := f.v.Usage()
	if err == nil && (own.size() != withheld || other.size() != hidden) {
		err = errBallastChanging
	}
	return room.Usage{
		Used: usage.Used - withheld - hidden, Free: usage.Free, Withheld: withheld, Allocated: room.Allocated(f.v.imagePath()),
	}, err
}

func (f filesystemLimiter) limit(ceiling int64) error {
	// XFS sets blocks aside for a growing file, and may again once they are freed.
	const attempts = 4
	ballast := f.v.ballast(limitMount)
	for range attempts {
		usage, err := f.measure()
		if err != nil {
			return err
		}
		excess := usage.Used + usage.Free - ceiling
		if excess < 0 {
			return ballast.shrink(-excess)
		}
		if err := ballast.grow(min(excess, usage.Free)); err != nil {
			return err
		}
		if excess <= usage.Free || f.v.State().Filesystem != XFS {
			return nil
		}
		if err := f.v.withRoot(freePreallocated); err != nil {
			return err
		}
	}
	return nil
}

func (f filesystemLimiter) lift() error { return f.v.ballast(limitMount).drop() }

func (f filesystemLimiter) settle() (used int64, err error) {
	if f.v.State().Filesystem == XFS {
		if err := f.v.withRoot(freePreallocated); err != nil {
			return 0, err
		}
	}
	usage, err := f.measure()
	if err != nil {
		return 0, err
	}
	if err := f.v.withRoot(syncAndTrim); err != nil {
		return 0, err
	}
	return usage.Used, f.v.ballast(limitMount).hollow()
}

// freePreallocated takes back the blocks that XFS has set aside past the ends of
// files. They count as used, yet writing to them makes the image grow.
func freePreallocated(root int) error {
	// These are XFS_IOC_FREE_EOFBLOCKS and its struct, from xfs_fs.h.
	const freeEOFBlocks, version, wait = 0x8080583a, 1, 1
	return ioctl(root, freeEOFBlocks, unsafe.Pointer(&[32]uint32{version, wait}))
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
