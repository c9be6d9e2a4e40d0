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
		return remountReadOnly(root)
	}
	trigger := filepath.Join("fs/ext4", filepath.Base(v.stored.Device()), "trigger_fs_error")
	if err := sysfs.Write(trigger, "bad block bitmap checksum"); err != nil {
		return err
	}
	if !v.Failed() && !v.stored.State().MountedReadOnly() {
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
		return errors.New("on Linux 6.6 to 6.14, ext4 turns read-only only while no file is open for writing, " +
			"and no deleted file is held, as disk-full's is: otherwise use io-error errno=EROFS op=write,create")
	}
	return os.NewSyscallError("fsconfig", err)
}
