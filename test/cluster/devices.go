//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// A cluster's loop devices belong to the machine, and outlive any namespace.

type inode struct{ device, number uint64 }

// files tell which loop devices are backed by them: by device and inode, or by the tag
// that a device has when a disk layer stands between it and the file.
type files struct {
	inodes map[inode]bool
	tags   map[string]bool
}

func (f files) back(info *unix.LoopInfo64) bool {
	return f.inodes[inode{info.Device, info.Inode}] || f.tags[unix.ByteSliceToString(info.File_name[:])]
}

// owner recognises the loop devices of some files.
type owner struct {
	files files
	// devices are those of its loop devices that have been seen. A raw block volume has two, and kubelet stacks a third on them.
	devices map[uint64]bool
}

// detachUnder detaches the loop devices that are backed by a file under dir, and those stacked on them.
func detachUnder(ctx context.Context, dir string) error {
	files, err := filesUnder(dir)
	if err != nil || len(files.inodes) == 0 {
		return err
	}
	for {
		o := owner{files: files, devices: map[uint64]bool{}}
		var busy []string
		// Each pass finds the devices that are stacked on those of the last.
		for range 3 {
			for _, device := range loop.Attached() {
				owned, err := o.detach(device.Path())
				if err != nil {
					return fmt.Errorf("detach %s: %w", device.Path(), err)
				}
				if owned {
					busy = append(busy, device.Path())
				}
			}
		}
		if len(busy) == 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is still in use", busy[0])
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// detach checks and detaches through one descriptor, so that the device cannot change hands in between.
// The kernel puts off the detaching of a device that is in use until its last user has gone.
func (o owner) detach(path string) (owned bool, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, ignoreDetached(err)
	}
	defer unix.Close(fd)
	info, err := unix.IoctlLoopGetStatus64(fd)
	if err != nil {
		return false, ignoreDetached(err)
	}
	if !o.files.back(info) && !o.devices[info.Rdevice] {
		return false, nil
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return true, err
	}
	o.devices[stat.Rdev] = true
	// The read-only flag of a failed disk would pass to the device's next user.
	if err := unix.IoctlSetPointerInt(fd, unix.BLKROSET, 0); err != nil {
		return true, err
	}
	return true, ignoreDetached(unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0))
}

// ignoreDetached passes over a device that has just gone, or whose backing filesystem no longer answers.
func ignoreDetached(err error) error {
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOTCONN) {
		return nil
	}
	return err
}

func filesUnder(dir string) (files, error) {
	found := files{map[inode]bool{}, map[string]bool{}}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		var stat syscall.Stat_t
		if err := syscall.Lstat(path, &stat); err != nil {
			return fmt.Errorf("stat %s: %w", path, err)
		}
		found.inodes[inode{stat.Dev, stat.Ino}] = true
		tag, err := loop.LayeredTag(path)
		found.tags[tag] = true
		return err
	})
	if errors.Is(err, fs.ErrNotExist) && len(found.inodes) == 0 {
		return found, nil
	}
	return found, err
}
