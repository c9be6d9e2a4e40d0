package damage

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/internal/storage/sysfs"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

var (
	errStopped  = errors.New("the filesystem has stopped, and can turn read-only only once it is mounted afresh")
	errWritable = errors.New("the volume's mount options tell ext4 to carry on after an error")
)

func (v *volume) TurnReadOnly() error {
	root, err := v.stored.Root()
	if err != nil {
		return err
	}
	v.stored.Sync()
	if kernel.StopsExt4OnError() {
		err = remountReadOnly(root)
	} else {
		err = v.triggerError()
	}
	busy := errors.Is(err, unix.EBUSY)
	if err != nil && !busy {
		return err
	}
	err = checkReadOnly(root)
	if busy && errors.Is(err, errWritable) {
		return faults.ErrHasWriters
	}
	return err
}

func (v *volume) RaiseFilesystemError() (stopped bool, err error) {
	root, err := v.stored.Root()
	if err != nil {
		return false, err
	}
	if err := v.triggerError(); err != nil {
		return false, err
	}
	if err := checkReadOnly(root); !errors.Is(err, errStopped) {
		return false, err
	}
	return true, nil
}

func (v *volume) triggerError() error {
	return sysfs.Write(filepath.Join("fs/ext4", filepath.Base(v.stored.Device()), "trigger_fs_error"), "bad block bitmap checksum")
}

// checkReadOnly says why a write would get anything but EROFS. Removing an attribute
// that is not there changes nothing, yet takes the path that every write takes.
func checkReadOnly(root string) error {
	switch err := unix.Removexattr(root, "trusted.absent"); {
	case errors.Is(err, unix.EROFS):
		return nil
	case errors.Is(err, unix.EIO):
		return errStopped
	}
	return errWritable
}

// remountReadOnly changes the filesystem itself, and so every mount of it. It fails with
// EBUSY while a file is open for writing, or a deleted one is held, as disk-full's is.
func remountReadOnly(root string) error {
	fd, err := unix.Fspick(unix.AT_FDCWD, root, unix.FSPICK_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("fspick", err)
	}
	defer unix.Close(fd)
	if err = unix.FsconfigSetFlag(fd, "ro"); err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	return os.NewSyscallError("fsconfig", err)
}
