package damage

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/tree"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// mostExtents bounds the memory that a pod's files can make the driver and a layer use.
const mostExtents = 1 << 20

func (v *volume) Locate(ctx context.Context, matches func(relative string) bool) (faults.Extents, error) {
	var found []faults.Extent
	err := v.eachOpenMatch(ctx, matches, func(file *os.File) (err error) {
		found, err = appendBlocks(found, file)
		return err
	})
	return faults.MergeExtents(found...), err
}

func (v *volume) DropCached(ctx context.Context, matches func(relative string) bool) error {
	if v.stored.State().Block {
		return v.stored.DropDeviceCaches()
	}
	return v.eachOpenMatch(ctx, matches, func(file *os.File) error {
		// Only a clean page can be dropped. One that the disk will not take is dropped too.
		_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT)
		return os.NewSyscallError("fadvise", unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	})
}

// eachOpenMatch is eachMatch for work that needs each file open.
func (v *volume) eachOpenMatch(ctx context.Context, matches func(relative string) bool, visit func(*os.File) error) error {
	return v.stored.WithRoot(func(root int) error {
		return eachMatch(ctx, root, matches, func(entry tree.Entry, h handle) error {
			// Without O_NONBLOCK, a lease that the pod holds would make this wait.
			file, err := h.open(root, unix.O_RDONLY|unix.O_NONBLOCK)
			if err == nil {
				err = errors.Join(visit(file), file.Close())
			}
			if err != nil && !errors.Is(err, unix.ESTALE) { // That is a file that has just been deleted.
				return fmt.Errorf("%q: %w", entry.ShortPath(), err)
			}
			return nil
		})
	})
}

// These are from linux/fiemap.h.
const (
	fiemapRequest = 0xc020660b
	fiemapSync    = 0x1
	// An extent with one of these flags has no blocks of its own.
	fiemapUnknown, fiemapNotAligned = 0x2, 0x100
)

// fiemap is struct fiemap, with room for some extents.
type fiemap struct {
	start, length          uint64
	flags, mapped, room, _ uint32
	extents                [128]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// appendBlocks writes a file out, since only then is it given blocks, and lists them.
func appendBlocks(found []faults.Extent, file *os.File) ([]faults.Extent, error) {
	answer := fiemap{flags: fiemapSync}
	answer.room = uint32(len(answer.extents))
	for {
		answer.length = math.MaxInt64 - answer.start
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fiemapRequest, uintptr(unsafe.Pointer(&answer))); errno != 0 {
			return nil, os.NewSyscallError("FS_IOC_FIEMAP", errno)
		}
		for _, e := range answer.extents[:answer.mapped] {
			if e.flags&(fiemapUnknown|fiemapNotAligned) == 0 {
				found = append(found, faults.Extent{Offset: int64(e.physical), Length: int64(e.length)})
			}
			answer.start, answer.flags = e.logical+e.length, 0
		}
		if len(found) > mostExtents {
			return nil, fmt.Errorf("the files that match lie in more than %d pieces", mostExtents)
		}
		if answer.mapped < answer.room {
			return found, nil
		}
	}
}
