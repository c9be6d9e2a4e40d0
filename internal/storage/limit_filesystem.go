package storage

import (
	"errors"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"unsafe"

	"github.com/faultcsi/faultcsi/internal/storage/room"
	"github.com/faultcsi/faultcsi/internal/storage/sysfs"
)

// filesystemLimiter withholds free space by enlarging the pool of blocks that
// ext4 and XFS each keep for their own emergencies, and that not even root can
// write to. The pool is only a count in the kernel's memory. So a change takes
// effect at once, writes nothing, outlasts the driver and ends with the mount.
type filesystemLimiter struct {
	v *Volume
	// device is the kernel's name for the volume's device.
	device string
	// xfsPoolBytes is remembered, since asking XFS means opening its root, which
	// can wait for the disk.
	xfsPoolBytes *atomic.Int64
}

func newFilesystemLimiter(v *Volume, device string) filesystemLimiter {
	f := filesystemLimiter{v, device, new(atomic.Int64)}
	if f.isXFS() {
		// A volume that has failed cannot tell, and takes no writes anyway.
		_ = v.WithRoot(func(root int) error { return f.askXFS(root, xfsGetReservedBlocks, &xfsPool{}) })
	}
	return f
}

// These are from xfs_fs.h.
const (
	xfsSetReservedBlocks = 0xc0105872
	xfsGetReservedBlocks = 0x80105873
)

// xfsPool is struct xfs_fsop_resblks: the blocks that the pool should have, and has.
type xfsPool struct{ wanted, held uint64 }

func (f filesystemLimiter) isXFS() bool { return f.v.State().Filesystem == XFS }

// normalPool is the size in bytes that the kernel gives the pool at a mount.
func (f filesystemLimiter) normalPool() int64 {
	size := f.v.State().imageSize()
	if f.isXFS() {
		return min(size/20, 8192*BlockSize)
	}
	return min(size/50, 4096*BlockSize)
}

func (f filesystemLimiter) setPool(bytes int64) error {
	blocks := max(bytes, f.normalPool()) / BlockSize
	if !f.isXFS() {
		return sysfs.Write(filepath.Join("fs/ext4", f.device, "reserved_clusters"), strconv.FormatInt(blocks, 10))
	}
	return f.v.WithRoot(func(root int) error {
		pool := xfsPool{wanted: uint64(blocks)}
		if err := f.askXFS(root, xfsSetReservedBlocks, &pool); err != nil || pool.held >= pool.wanted {
			return err
		}
		// A pool that is short takes the blocks of deleted files, which would then seem in use still.
		return f.askXFS(root, xfsSetReservedBlocks, &xfsPool{wanted: max(pool.held, uint64(f.normalPool()/BlockSize))})
	})
}

// askXFS gets or sets the pool. Either way the kernel answers with what it is now.
func (f filesystemLimiter) askXFS(root int, request uintptr, pool *xfsPool) error {
	err := ioctl(root, request, unsafe.Pointer(pool))
	if err == nil {
		f.xfsPoolBytes.Store(int64(pool.wanted) * BlockSize)
	}
	return err
}

// space divides up the filesystem. Its ballast is left out, as that is never written.
func (f filesystemLimiter) space() (used, free, pool int64, err error) {
	ballastPath := f.v.mountPath(ballastMount)
	ballast := room.Allocated(ballastPath)
	usage, err := f.v.Usage()
	if err != nil {
		return 0, 0, 0, err
	}
	if room.Allocated(ballastPath) != ballast {
		return 0, 0, 0, errors.New("the ballast changed while the filesystem was measured")
	}
	// ext4 reports its pool as neither used nor free, and XFS as used.
	pool = usage.Total - usage.Used - usage.Free
	if f.isXFS() {
		pool = f.xfsPoolBytes.Load()
	}
	return usage.Total - usage.Free - pool - ballast, usage.Free, pool, nil
}

func (f filesystemLimiter) measure() (room.Usage, error) {
	used, free, pool, err := f.space()
	return room.Usage{Used: used, Free: free, Withheld: max(pool-f.normalPool(), 0), Allocated: room.Allocated(f.v.imagePath())}, err
}

func (f filesystemLimiter) limit(ceiling int64) error {
	used, free, pool, err := f.space()
	if err != nil {
		return err
	}
	// ext4 refuses a pool that is as large as the filesystem.
	return f.setPool(used + free + pool - max(ceiling, BlockSize))
}

func (f filesystemLimiter) lift() error { return f.setPool(0) }

func (f filesystemLimiter) settle() (used int64, err error) {
	usage, err := f.measure()
	if err != nil {
		return 0, err
	}
	return usage.Used, f.v.WithRoot(syncAndTrim)
}
