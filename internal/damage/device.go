package damage

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/internal/storage/superblock"
)

// A running pod has its own copy of the mount, so a disk is failed from below: its
// loop device shrinks, and every request lies past the end.

// Size limits of a loop device.
const (
	noLimit   = 0
	noSectors = 1
	oneSector = superblock.SectorSize
)

// deadLimit is the size at which every request of a filesystem fails. Only from
// Linux 6.4 does it fail on a device that has no sectors at all.
func deadLimit() int64 {
	if kernel.AtLeast(6, 4) {
		return noSectors
	}
	return oneSector
}

// SetDeviceFailed makes all I/O to the device fail, or work again.
func (v *volume) SetDeviceFailed(failed bool) error {
	if !failed {
		return v.limit(noLimit)
	}
	v.stored.Sync()
	state := v.stored.State()
	if state.Block {
		return v.limit(noSectors)
	}
	// ext4 takes a block past the last sector for a lack of memory, and a truncate
	// then tries for ever, deaf to signals. So it must have stopped by then.
	if state.Filesystem == storage.Ext4 && deadLimit() != noSectors {
		if err := v.ShutDown(); err != nil {
			return err
		}
		if err := v.limit(deadLimit()); !cannotShrink(err) {
			return err
		}
		return nil // The stopped filesystem fails every request by itself.
	}
	return v.limit(deadLimit())
}

// cannotShrink recognises the refusal, before Linux 5.19, to resize a device that
// has pages in the cache. A mounted ext4 always keeps some.
func cannotShrink(err error) bool { return errors.Is(err, unix.EAGAIN) }
