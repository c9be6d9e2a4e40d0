// Package writecache models the volatile write cache of a disk.
//
// Every write goes straight through to the image, so reads need not come here and
// a snapshot sees all of it. The cache keeps a log of what the writes since the last
// flush replaced, and a power cut puts part of that back.
package writecache

import (
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// SectorSize is the unit that survives a power cut or is lost as a whole: the
	// physical sector of today's disks. With 512 bytes a cut could tear ext4's
	// superblock, which is checked before the journal could mend it.
	SectorSize = 4096
	// DefaultCapacity is the size of a typical disk's cache.
	DefaultCapacity = 64 << 20
)

// ErrPowerOff is the answer to every request while the disk has no power.
var ErrPowerOff = fmt.Errorf("the disk has no power: %w", unix.EIO)

// Cache is the write cache of one image. It is safe for concurrent use, and
// requests for different sectors overlap.
type Cache struct {
	image *os.File
	fd    int
	log   undoLog
	busy  rangeLock
	off   atomic.Bool

	// order is shared by the writes under way. A flush or a cut takes it alone, so
	// that each write is wholly before or wholly after.
	order sync.RWMutex
	cuts  int // guarded by order
}

// New makes an empty cache for an image whose size is a multiple of SectorSize.
// Once more than capacity bytes are unflushed, the oldest become durable.
func New(image *os.File, capacity int64) *Cache {
	return &Cache{image: image, fd: int(image.Fd()), log: undoLog{capacity: int(capacity / SectorSize)}}
}

// WriteAt writes to the image, at any alignment.
func (c *Cache) WriteAt(data []byte, offset int64) (n int, err error) {
	err = c.change(sectorsOf(offset, int64(len(data))), true, func() error {
		n, err = c.image.WriteAt(data, offset)
		return err
	})
	return n, err
}

// Discard frees a part of the image, which then reads as zeros.
func (c *Cache) Discard(offset, length int64) error {
	return c.change(sectorsOf(offset, length), false, func() error {
		return os.NewSyscallError("fallocate", unix.Fallocate(c.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length))
	})
}

// change logs what the sectors hold, and then lets apply replace it.
func (c *Cache) change(sectors sectorRange, fillsHoles bool, apply func() error) error {
	c.order.RLock()
	defer c.order.RUnlock()
	if c.off.Load() {
		return ErrPowerOff
	}
	c.busy.lock(sectors)
	defer c.busy.unlock(sectors)

	// The start of a request that is larger than the cache would be evicted by its end.
	kept := sectorRange{max(sectors.first, sectors.end-int64(c.log.capacity)), sectors.end}
	for _, run := range c.log.missing(kept) {
		if err := c.save(run, fillsHoles); err != nil {
			return err
		}
	}
	return apply()
}

// save logs a run of sectors. It does not read the hole that the run starts with,
// which for a write to new space is all of it.
func (c *Cache) save(run sectorRange, fillsHoles bool) error {
	data, err := firstData(c.fd, run)
	if err != nil {
		return err
	}
	contents, err := readSectors(c.fd, sectorRange{data, run.end})
	if err != nil {
		return err
	}
	if fillsHoles {
		c.log.addHoles(sectorRange{run.first, data})
	}
	c.log.add(data, contents)
	return nil
}

// Flush makes durable the writes that completed before it began, here and on the
// node's own disk. Until it returns, a cut can still lose them, and then it fails.
func (c *Cache) Flush() error {
	c.order.Lock()
	epoch, cuts := c.log.endEpoch(), c.cuts
	c.order.Unlock()

	if err := unix.Fdatasync(c.fd); err != nil {
		return os.NewSyscallError("fdatasync", err)
	}

	c.order.RLock()
	defer c.order.RUnlock()
	if c.off.Load() || c.cuts != cuts {
		return ErrPowerOff
	}
	c.log.dropThrough(epoch)
	return nil
}

// PowerOff makes every later request fail, until PowerOn. It waits for nothing.
func (c *Cache) PowerOff() { c.off.Store(true) }

// PowerOn lets requests through again.
func (c *Cache) PowerOn() { c.off.Store(false) }

// Cut turns the power off, and takes back the unflushed sectors that keep does not
// spare. It is safe to repeat, also after an error.
func (c *Cache) Cut(keep faults.Keep, seed uint64) (faults.Loss, error) {
	c.PowerOff()
	c.order.Lock()
	defer c.order.Unlock()
	c.cuts++
	var loss faults.Loss
	counted := map[int64]bool{} // A sector has an entry for each flush that was under way.
	err := c.log.unwind(func(number int64, before *sector) (err error) {
		lost := 0
		if !survives(keep, seed, number) {
			lost = 1
			_, err = c.image.WriteAt(before[:], number*SectorSize)
		}
		if !counted[number] {
			counted[number], loss = true, loss.Plus(faults.Loss{Lost: lost, Unflushed: 1})
		}
		return err
	})
	return loss, err
}

// survives depends on nothing but the seed and the sector, so the order in which
// the writes came makes no difference.
func survives(keep faults.Keep, seed uint64, number int64) bool {
	if keep == faults.KeepRandom {
		return rand.NewPCG(seed, uint64(number)).Uint64()>>63 == 1
	}
	return keep == faults.KeepAll
}
