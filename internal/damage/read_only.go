package damage

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/internal/storage/sysfs"
)

func (v *volume) TurnReadOnly() error {
	root, err := v.stored.Root()
	if err != nil {
		return err
	}
	v.stored.Sync()
	// After an error these kernels fail everything with EIO, reads too. The only way
	// to detect that is to cause an error, which cannot be taken back.
	if kernel.AtLeast(6, 6) && !kernel.AtLeast(6, 15) {
		err = remountReadOnly(root)
	} else {
		trigger := filepath.Join("fs/ext4", filepath.Base(v.stored.Device()), "trigger_fs_error")
		err = sysfs.Write(trigger, "bad block bitmap checksum")
	}
	if err != nil {
		return err
	}
	return checkReadOnly(root)
}

// checkReadOnly says why a write would get anything but EROFS. Removing an attribute
// that is not there changes nothing, yet takes the path that every write takes.
func checkReadOnly(root string) error {
	switch err := unix.Removexattr(root, "trusted.absent"); {
	case errors.Is(err, unix.EROFS):
		return nil
	case errors.Is(err, unix.EIO):
		return errors.New("the filesystem has stopped, and can turn read-only only once it is mounted afresh")
	}
	return errors.New("the volume's mount options tell ext4 to carry on after an error")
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
		return errors.New("on Linux 6.6 to 6.14, ext4 turns read-only only while no file is open for writing, " +
			"and no deleted file is held, as disk-full's is: otherwise use io-error errno=EROFS op=write,create")
	}
	return os.NewSyscallError("fsconfig", err)
}
