// Package sysfs writes the kernel's attributes, even in a container that has /sys
// mounted read-only, as Docker and containerd before 2.0.3 do in a privileged pod.
package sysfs

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/thread"
)

// Write sets the attribute at a path below /sys.
func Write(path, value string) error {
	err := os.WriteFile(filepath.Join("/sys", path), []byte(value), 0)
	if !errors.Is(err, unix.EROFS) {
		return err
	}
	mount, err := mountWritable()
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	return os.WriteFile(filepath.Join("/proc/self/fd", strconv.Itoa(mount), path), []byte(value), 0)
}

// mountWritable returns a sysfs that is attached nowhere, and goes when closed.
func mountWritable() (mount int, err error) {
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
