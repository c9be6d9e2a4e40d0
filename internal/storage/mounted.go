package storage

import (
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/superblock"
)

// This file has what is done to the mounted filesystem, under any layer.

// root returns where the volume's own filesystem is mounted.
func (v *Volume) root() (string, error) {
	if state := v.State(); !state.Block && v.Staged() {
		return state.Staging, nil
	}
	return "", failf(ErrWrongState, "volume %s is not mounted", v.id)
}

// withRoot gives a descriptor of the mounted filesystem's root.
func (v *Volume) withRoot(use func(fd int) error) error {
	path, err := v.root()
	if err != nil {
		return err
	}
	root, err := os.Open(path)
	if err != nil {
		return err
	}
	defer root.Close()
	return use(int(root.Fd()))
}

// flush sends what is cached to the image. A volume that has failed cannot, and
// its image is then all that there is.
func (v *Volume) flush() {
	if device := v.device.Load(); device != nil && v.withRoot(unix.Syncfs) != nil {
		_ = device.Flush()
	}
}

// trim gives the blocks of deleted files back to the node, if there are many,
// so that moves and snapshots copy only the data in use. It is best effort.
func (v *Volume) trim() {
	const worthwhile, fitrim = 32 << 20, 0xc0185879
	var image unix.Stat_t
	if unix.Stat(v.imagePath(), &image) != nil || image.Blocks*superblock.SectorSize < worthwhile {
		return
	}
	_ = v.withRoot(func(fd int) error {
		if err := unix.Syncfs(fd); err != nil {
			return err
		}
		everything := [3]uint64{0, math.MaxUint64, 0}
		return ioctl(fd, fitrim, unsafe.Pointer(&everything))
	})
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument)); errno != 0 {
		return os.NewSyscallError("ioctl", errno)
	}
	return nil
}
