package storage

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/mountpoint"
)

// GrowBallast takes up more of the filesystem's space, or all that is left.
// The blocks are never written, so they cost the node almost nothing. It fails if
// the volume is limited by the end, since what is withheld cannot be taken.
func (v *Volume) GrowBallast(bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	ballast, err := v.openBallast()
	if err != nil {
		return err
	}
	defer ballast.Close()
	usage, err := v.Usage()
	if err != nil {
		return err
	}
	for step := max(min(bytes, usage.Free), BlockSize); bytes > 0 && step >= BlockSize/2; {
		before, err := ballast.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		if err := unix.Fallocate(int(ballast.Fd()), 0, before, min(step, bytes)); errors.Is(err, unix.ENOSPC) {
			step /= 2
		} else if err != nil {
			return os.NewSyscallError("fallocate", err)
		}
		after, err := ballast.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		bytes -= after - before
	}
	return v.CheckUnlimited()
}

// openBallast opens a file that has no name in the volume. A mount of it keeps
// it alive while the driver is away, and in a snapshot it is an orphan that the
// first mount frees.
func (v *Volume) openBallast() (*os.File, error) {
	const name = ".reserve"
	pin := v.mountPath(ballastMount)
	if !mountpoint.IsMounted(pin) {
		if err := v.WithRoot(func(root int) error {
			unique := name + "-" + rand.Text()
			fd, err := unix.Openat(root, unique, unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
			if err != nil {
				return os.NewSyscallError("open", err)
			}
			defer unix.Close(fd)
			if err = mountpoint.Make(pin, true); err == nil {
				err = mountpoint.Bind("/proc/self/fd/"+strconv.Itoa(fd), pin, 0)
			}
			return errors.Join(err, unix.Unlinkat(root, unique, 0))
		}); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(pin, os.O_RDWR, 0)
}

// DropBallast frees all that GrowBallast took.
func (v *Volume) DropBallast() error {
	pin := v.mountPath(ballastMount)
	if mountpoint.IsMounted(pin) {
		_ = os.Truncate(pin, 0) // XFS would free it only later. A dead filesystem cannot.
	}
	return mountpoint.Remove(pin)
}
