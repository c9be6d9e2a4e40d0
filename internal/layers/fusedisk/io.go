//go:build linux

package fusedisk

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// spliceFrom is the size from which a read is worth two more system calls to save a copy.
	spliceFrom = 32 << 10
	// rot is the bits that a corrupt byte has wrong. With all, the file layer's bad-read would put them right.
	rot = 0x55
)

// ask is the one place where a request meets the rules, and waits if they hold it.
func (d *disk) ask(request faults.DiskRequest) (effect faults.DiskEffect) {
	power, rules := d.power.Load(), *d.rules.Load()
	if rules != nil && !power.unruled && power.Err() == nil {
		effect = rules(power, request)
	}
	if power.Err() != nil {
		return faults.DiskEffect{Errno: unix.EIO}
	}
	return effect
}

func (d *disk) Read(_ <-chan struct{}, in *fuse.ReadIn, buffer []byte) (fuse.ReadResult, fuse.Status) {
	extent := faults.Extent{Offset: int64(in.Offset), Length: int64(in.Size)}
	effect := d.ask(faults.DiskRequest{Op: faults.DiskRead, Extent: extent})
	if effect.Errno != 0 {
		return nil, fuse.Status(effect.Errno)
	}
	if in.Size >= spliceFrom && len(effect.Corrupt) == 0 {
		return fuse.ReadResultFd(uintptr(d.image), extent.Offset, int(in.Size)), fuse.OK
	}
	n, err := unix.Pread(d.image, buffer[:in.Size], extent.Offset)
	if err != nil {
		return nil, status(err)
	}
	for _, part := range effect.Corrupt {
		for i := part.Offset - extent.Offset; i < part.End()-extent.Offset; i++ {
			buffer[i] ^= rot
		}
	}
	return fuse.ReadResultVector([][]byte{buffer[:n]}), fuse.OK // Of ReadResultData, go-fuse would first try a splice in vain.
}

func (d *disk) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, _ fuse.Status) {
	request := faults.DiskRequest{Op: faults.DiskWrite, Extent: faults.Extent{Offset: int64(in.Offset), Length: int64(len(data))}}
	return uint32(len(data)), d.change(request, func(part faults.Extent) error {
		_, err := d.cache.WriteAt(data[part.Offset-request.Offset:][:part.Length], part.Offset)
		return err
	})
}

// Fallocate is how a loop device discards, and how it writes zeros. A hole serves for both.
func (d *disk) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if in.Mode&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_ZERO_RANGE) == 0 {
		return fuse.ENOTSUP
	}
	request := faults.DiskRequest{Op: faults.DiskWrite, Extent: faults.Extent{Offset: int64(in.Offset), Length: int64(in.Length)}, Discard: true}
	return d.change(request, func(part faults.Extent) error { return d.cache.Discard(part.Offset, part.Length) })
}

// change applies as much of a write or a discard as the rules let through.
func (d *disk) change(request faults.DiskRequest, apply func(part faults.Extent) error) fuse.Status {
	effect := d.ask(request)
	if effect.Errno != 0 {
		return fuse.Status(effect.Errno)
	}
	if len(effect.Lose) == 0 {
		return status(apply(request.Extent))
	}
	for _, part := range effect.Lose.Gaps(request.Extent) {
		if err := apply(part); err != nil {
			return status(err)
		}
	}
	return fuse.OK
}

// Fsync is how a loop device flushes.
func (d *disk) Fsync(<-chan struct{}, *fuse.FsyncIn) fuse.Status {
	if effect := d.ask(faults.DiskRequest{Op: faults.DiskFlush}); effect.Errno != 0 || effect.SkipFlush {
		return fuse.Status(effect.Errno)
	}
	return status(d.cache.Flush())
}

// status keeps the few errors that mean something of a disk. Another could mean
// something to FUSE: after ENOSYS, for one, the kernel would send no more flushes.
func status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, _ := errors.AsType[unix.Errno](err); errno == unix.ENOSPC || errno == unix.EOPNOTSUPP {
		return fuse.Status(errno)
	}
	return fuse.EIO
}
