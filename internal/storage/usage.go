package storage

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// Usage is how full a filesystem is.
type Usage struct {
	Total, Used, Free  int64
	Inodes, FreeInodes int64
}

func usageAt(path string) (Usage, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Usage{}, &os.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Usage{
		Total: int64(stat.Blocks) * stat.Bsize, Used: int64(stat.Blocks-stat.Bfree) * stat.Bsize, Free: int64(stat.Bavail) * stat.Bsize,
		Inodes: int64(stat.Files), FreeInodes: int64(stat.Ffree),
	}, nil
}

// Usage returns how full the mounted filesystem is. It needs no lock.
func (v *Volume) Usage() (Usage, error) {
	root, err := v.Root()
	if err != nil {
		return Usage{}, err
	}
	return usageAt(root)
}

// IsAt reports whether the volume is staged or published at a path. For a raw
// block volume kubelet names a path of its own, so any absolute one will do.
func (v *Volume) IsAt(path string) bool {
	state := v.State()
	if state.Block && filepath.IsAbs(path) {
		return state.Staging != ""
	}
	return path == state.Staging || slices.Contains(v.Targets(), path)
}

// Failed reports whether only a fresh mount can make the volume work again. It
// needs no lock.
func (v *Volume) Failed() bool {
	if v.layerFailed() || v.diskLayerLost() || v.checkPowered() != nil {
		return true
	}
	root, err := v.Root()
	if err != nil {
		return false
	}
	// This changes nothing, yet takes the path that every write takes. So on a
	// failed device it is what makes the filesystem give up.
	err = v.unlessHeld(func() error { return unix.Removexattr(root, "trusted.absent") })
	return errors.Is(err, unix.EIO) || errors.Is(err, unix.EROFS) && !v.State().MountedReadOnly()
}

// DeviceFailed reports whether the device is failing every request.
func (v *Volume) DeviceFailed() bool {
	device := v.device.Load()
	if device == nil {
		return false
	}
	limited, _ := device.Limited() // It fails only for a device that has just been detached.
	return limited
}

// Missing reports whether the volume's image has gone from the node's disk.
func (v *Volume) Missing() bool {
	_, err := os.Stat(v.imagePath())
	return errors.Is(err, os.ErrNotExist)
}
