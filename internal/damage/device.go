package damage

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/internal/storage/superblock"
)

// This file has the ways to kill a volume under a running pod, which has its own
// copy of the mount: they act on the filesystem or below it.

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
		return v.stored.LimitDevices(noLimit)
	}
	v.stored.Sync()
	state := v.stored.State()
	if state.Block {
		return v.stored.LimitDevices(noSectors)
	}
	// ext4 takes a block past the last sector for a lack of memory, and a truncate
	// then tries for ever, deaf to signals. So it must have stopped by then.
	if state.Filesystem == storage.Ext4 && deadLimit() != noSectors {
		if err := v.CutPower(); err != nil {
			return err
		}
	}
	return v.stored.LimitDevices(deadLimit())
}

func (v *volume) Detach() error                  { return v.stored.Detach() }
func (v *volume) HoldDevice() (io.Closer, error) { return v.stored.HoldDevice() }

// TurnReadOnly makes ext4 act as if it had found corruption.
func (v *volume) TurnReadOnly() error {
	root, err := v.stored.Root()
	if err != nil {
		return err
	}
	v.stored.Sync()
	// After an error these kernels fail everything with EIO, reads too.
	if kernel.AtLeast(6, 6) && !kernel.AtLeast(6, 15) {
		return remountReadOnly(root)
	}
	path := filepath.Join("/sys/fs/ext4", filepath.Base(v.stored.Device()), "trigger_fs_error")
	if err := os.WriteFile(path, []byte("bad block bitmap checksum"), 0); err != nil {
		return err
	}
	if !v.Failed() && !v.stored.MountedReadOnly() {
		return errors.New("the volume's mount options tell ext4 to carry on after an error")
	}
	return nil
}

// remountReadOnly changes the filesystem itself, and so every mount of it.
func remountReadOnly(root string) error {
	fd, err := unix.Fspick(unix.AT_FDCWD, root, unix.FSPICK_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fspick", err)
	}
	defer unix.Close(fd)
	if err = unix.FsconfigSetFlag(fd, "ro"); err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	if errors.Is(err, unix.EBUSY) {
		return errors.New("on Linux 6.6 to 6.14, ext4 turns read-only only while no file is open for writing: " +
			"for one that is, use io-error errno=EROFS op=write,create")
	}
	return os.NewSyscallError("fsconfig", err)
}

// fsyncDrainTime lets the fsync calls that are under way reach their end. The
// kernel has no way to ask whether they have.
const fsyncDrainTime = 50 * time.Millisecond

// CutPower stops the filesystem, and drops all data that was not synced. If the
// driver dies in here, SetDeviceFailed(false) must follow.
//
// The application lives on, so no fsync may report success for what is lost. On
// both filesystems it can if the journal is simply abandoned.
func (v *volume) CutPower() error {
	const shutdown, logFlush, noLogFlush = 0x8004587d, 1, 2
	err := v.withRoot(func(root int) error {
		stop := func(how int) error {
			return os.NewSyscallError("shutdown", unix.IoctlSetPointerInt(root, shutdown, how))
		}
		switch {
		case v.stored.DeviceFailed():
			return stop(noLogFlush)
		case v.stored.State().Filesystem == storage.XFS:
			return stop(logFlush) // It fails all later work first, and writes no file data.
		}
		return v.afterLastFsync(root, func() error { return stop(noLogFlush) })
	})
	if errors.Is(err, unix.EIO) {
		return nil // It has stopped already.
	}
	return err
}

// afterLastFsync runs stop when no fsync on ext4 can succeed any more.
//
// However ext4 is stopped, an fsync whose data has landed can report success for
// metadata that is lost. So the device is taken away in two steps: first all past
// the journal, which is where file data lies, while those calls commit; and then
// the rest.
func (v *volume) afterLastFsync(root int, stop func() error) (err error) {
	super, err := superblock.ReadExt4(v.stored.ReadImage)
	if err != nil {
		return err
	}
	journalEnd, err := super.JournalEnd(v.stored.ReadImage)
	if err != nil {
		return err
	}
	var committing sync.WaitGroup
	defer committing.Wait()
	defer func() { err = errors.Join(err, v.stored.LimitDevices(noLimit)) }()

	if err := v.stored.LimitDevices(max(journalEnd, deadLimit())); err != nil {
		return err
	}
	time.Sleep(fsyncDrainTime)
	// A caller that is starved of CPU may not have asked for its commit yet. The
	// wait is bounded: a truncate that meets the missing part holds the commit up.
	commit, committed := context.WithTimeout(context.Background(), time.Second)
	committing.Go(func() {
		defer committed()
		_ = unix.Fsync(root) // If this fails, so do the calls that it was for.
	})
	<-commit.Done()
	if err := v.stored.LimitDevices(deadLimit()); err != nil {
		return err
	}
	time.Sleep(fsyncDrainTime)
	return stop()
}
