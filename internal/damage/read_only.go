package damage

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/internal/thread"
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
	if err := writeSysfs(trigger, "bad block bitmap checksum"); err != nil {
		return err
	}
	if !v.Failed() && !v.stored.MountedReadOnly() {
		return errors.New("the volume's mount options tell ext4 to carry on after an error")
	}
	return nil
}

// writeSysfs writes a file below /sys. Some container runtimes mount that read-only
// even for a privileged pod, and then it goes through a mount that nobody else sees.
func writeSysfs(relative, text string) error {
	err := os.WriteFile(filepath.Join("/sys", relative), []byte(text), 0)
	if !errors.Is(err, unix.EROFS) {
		return err
	}
	sysfs, err := mountSysfs()
	if err != nil {
		return err
	}
	defer unix.Close(sysfs)
	fd, err := unix.Openat(sysfs, relative, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: relative, Err: err}
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(text))
	return os.NewSyscallError("write", err)
}

// mountSysfs returns a writable sysfs that is attached nowhere, and goes when closed.
func mountSysfs() (mount int, err error) {
	err = thread.Run(func() error {
		// All mounts of sysfs in one network namespace share its read-only flag.
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		config, err := unix.Fsopen("sysfs", unix.FSOPEN_CLOEXEC)
		if err != nil {
			return os.NewSyscallError("fsopen", err)
		}
		defer unix.Close(config)
		if err := unix.FsconfigCreate(config); err != nil {
			return os.NewSyscallError("fsconfig", err)
		}
		mount, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
		return os.NewSyscallError("fsmount", err)
	})
	return mount, err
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
