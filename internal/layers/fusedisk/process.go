//go:build linux

package fusedisk

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// PrepareProcess makes this process fit to be a disk, for the rest of its life.
func PrepareProcess() error {
	// The last process to leave a mount namespace unmounts its filesystems, and does so
	// before its own files are closed. If this process were that one, as when a node is
	// killed, it would wait for ever for its own answers to the volume's last writes.
	// With the namespace itself open, the unmounting comes after /dev/fuse is closed.
	const namespace = "/proc/self/ns/mnt"
	if _, err := unix.Open(namespace, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return &os.PathError{Op: "open", Path: namespace, Err: err}
	}

	// When memory is short, the kernel must not make this process wait for writes that
	// only it can carry out. That takes CAP_SYS_RESOURCE and a program built without
	// cgo, so it is best effort.
	_, _, _ = syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0, 0)
	return nil
}
