package storage

import (
	"crypto/rand"
	"errors"
	"io"
	"math"
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/mountpoint"
	"github.com/faultcsi/faultcsi/internal/storage/room"
)

// ballast is a file that takes up space in a volume's filesystem. Its blocks are
// never written, so they cost the node almost nothing. It has no name in the
// volume: a mount of it keeps it alive, even while the driver is away, and in a
// snapshot it is an orphan that the first mount frees.
type ballast struct {
	v *Volume
	// path is where the file is mounted.
	path string
}

func (v *Volume) ballast(kind ownMount) ballast { return ballast{v, v.mountPath(kind)} }

// GrowBallast takes up more of the filesystem's space, or all that is left,
// with a file that pods cannot see. It lasts until the volume is unmounted.
func (v *Volume) GrowBallast(bytes int64) error { return v.ballast(ballastMount).grow(bytes) }

// DropBallast frees all that GrowBallast took.
func (v *Volume) DropBallast() error { return v.ballast(ballastMount).drop() }

func (b ballast) size() int64 { return room.Allocated(b.path) }

func (b ballast) grow(bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	file, err := b.open()
	if err != nil {
		return err
	}
	defer file.Close()
	usage, err := b.v.Usage()
	if err != nil {
		return err
	}
	for step := max(min(bytes, usage.Free), BlockSize); bytes > 0 && step >= BlockSize/2; {
		before, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		err = unix.Fallocate(int(file.Fd()), 0, before, min(step, bytes))
		if errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else if err != nil {
			return os.NewSyscallError("fallocate", err)
		}
		after, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		bytes -= after - before
	}
	return nil
}

func (b ballast) shrink(bytes int64) error {
	if !mountpoint.IsMounted(b.path) {
		return nil
	}
	info, err := os.Stat(b.path)
	if err != nil {
		return err
	}
	return os.Truncate(b.path, max(info.Size()-bytes, 0))
}

func (b ballast) drop() error {
	_ = b.shrink(math.MaxInt64) // XFS would free it only later. A dead filesystem cannot.
	return mountpoint.Remove(b.path)
}

func (b ballast) open() (*os.File, error) {
	if !mountpoint.IsMounted(b.path) {
		if err := b.v.withRoot(b.create); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(b.path, os.O_RDWR, 0)
}

// create gives the file a name for an instant, since one with none cannot be mounted.
func (b ballast) create(root int) error {
	name := ".reserve-" + rand.Text()
	fd, err := unix.Openat(root, name, unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	defer unix.Close(fd)
	err = b.v.store.Spare.Lend(func() error { return mountpoint.Make(b.path, true) })
	if err == nil {
		err = mountpoint.Bind("/proc/self/fd/"+strconv.Itoa(fd), b.path, 0)
	}
	return errors.Join(err, unix.Unlinkat(root, name, 0))
}

// hollow gives back to the node what the image holds under the ballast, which is
// the data of deleted files: a trim cannot, as those blocks are in use again. The
// filesystem must have been synced since the ballast last grew, so that no crash
// can bring those files back, and the ballast must not change meanwhile.
func (b ballast) hollow() error {
	if !mountpoint.IsMounted(b.path) {
		return nil
	}
	file, err := os.Open(b.path)
	if err != nil {
		return err
	}
	defer file.Close()
	extents, err := unwrittenOnDevice(file)
	if err != nil {
		return err
	}
	return b.v.withImage(func(image *os.File) error {
		for _, extent := range extents {
			err := unix.Fallocate(int(image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, extent.Offset, extent.Length)
			if err != nil {
				return os.NewSyscallError("fallocate", err)
			}
		}
		return nil
	})
}

// unwrittenOnDevice lists where a file has blocks that are allocated and hold nothing.
func unwrittenOnDevice(file *os.File) ([]Extent, error) {
	// These are FS_IOC_FIEMAP, its flags and its struct, from linux/fiemap.h.
	const fiemap, last, merged, unwritten = 0xc020660b, 0x1, 0x1000, 0x800
	var request struct {
		start, length           uint64
		flags, mapped, count, _ uint32
		extents                 [256]struct {
			logical, physical, length uint64
			_                         [2]uint64
			flags                     uint32
			_                         [3]uint32
		}
	}
	var found []Extent
	for {
		request.length, request.count = math.MaxInt64-request.start, uint32(len(request.extents))
		if err := ioctl(int(file.Fd()), fiemap, unsafe.Pointer(&request)); err != nil {
			return nil, err
		}
		for _, extent := range request.extents[:request.mapped] {
			if extent.flags&^(last|merged) == unwritten {
				found = append(found, Extent{int64(extent.physical), int64(extent.length)})
			}
			request.start = extent.logical + extent.length
		}
		if request.mapped < request.count {
			return found, nil
		}
	}
}
