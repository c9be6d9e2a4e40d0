package storage

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// This file has the ways to put a volume's mounts and disk into a state that
// makes a later call fail.

func init() {
	// The main thread stands for the process in /proc, and cannot end. This
	// keeps inNodeNamespace and pause, which spoil their threads, off it.
	runtime.LockOSThread()
}

// Peek reads the disk of a volume that is not mounted.
func (v *Volume) Peek(offset int64, length int) ([]byte, error) {
	v.flush()
	return v.readImage(offset, length)
}

// Patch durably writes the disk of a volume that is not mounted.
func (v *Volume) Patch(offset int64, data []byte) error {
	v.flush()
	defer v.flush() // The device must not answer from its cache.
	return v.withImage(func(image *os.File) error {
		if _, err := image.WriteAt(data, offset); err != nil {
			return err
		}
		return image.Sync()
	})
}

// HoldDevice keeps the device from being mounted until the result is closed.
func (v *Volume) HoldDevice() (io.Closer, error) {
	device, err := v.needDevice()
	if err != nil {
		return nil, err
	}
	return device.Hold()
}

// heldTargets are the paths that are busy on purpose, and not worth waiting for.
var heldTargets sync.Map

type heldTarget struct {
	path string
	fd   int
}

func (h heldTarget) Close() error {
	heldTargets.Delete(h.path)
	return unix.Close(h.fd)
}

// HoldTarget keeps a target from being unmounted until the result is closed.
func (v *Volume) HoldTarget(target string) (io.Closer, error) {
	fd, err := unix.Open(target, unix.O_PATH|unix.O_CLOEXEC|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: target, Err: err}
	}
	heldTargets.Store(target, true)
	return heldTarget{target, fd}, nil
}

// DropStaging unmounts the staging path, and leaves the targets as they are.
func (v *Volume) DropStaging() error {
	if v.Staged() {
		if err := unix.Unmount(v.State().Staging, unix.MNT_DETACH); err != nil {
			return os.NewSyscallError("umount", err)
		}
	}
	return v.forgetStaging()
}

// BindBlindly runs the mount program on a source that is known to be missing,
// and returns its error.
func (v *Volume) BindBlindly(source, target string) error {
	if err := makeMountPoint(target, false); err != nil {
		return err
	}
	err := programs().Mount(source, target, string(v.State().Filesystem), []string{"bind"})
	if err == nil {
		err = errors.Join(failf(ErrWrongState, "volume %s is not staged at %s", v.id, source), unmount(target))
	}
	return errors.Join(err, RemoveUnusedTarget(target))
}

// SetExtraMount adds or removes a second mount of the staged filesystem.
func (v *Volume) SetExtraMount(present bool) error {
	path := v.mountPath(extraMount)
	if !present {
		return removeMount(path)
	}
	root, err := v.root()
	if err != nil || isMountPoint(path) {
		return err
	}
	if err := makeMountPoint(path, false); err != nil {
		return err
	}
	return bind(root, path, 0)
}

// SetStrayFile unmounts a target and leaves a file in its directory, or removes
// that file.
func (v *Volume) SetStrayFile(target string, present bool) error {
	// The name is that of a file that was deleted on NFS while still open.
	stray := filepath.Join(target, ".nfs000000000a3c01f200000001")
	switch {
	case !slices.Contains(v.Targets(), target), !present && isMountPoint(target):
		return nil
	case !present:
		return removeIfThere(stray)
	}
	if err := unmount(target); err != nil {
		return err
	}
	return makeMountPoint(stray, true)
}

// SetPrivate makes the node's mount of a target private, or shared again.
func (v *Volume) SetPrivate(target string, private bool) error {
	if !slices.Contains(v.Targets(), target) || !isMountPoint(target) {
		return nil
	}
	propagation := uintptr(unix.MS_SHARED)
	if private {
		propagation = unix.MS_PRIVATE
	}
	// A change of propagation does not itself propagate.
	return v.store.inNodeNamespace(func() error {
		return os.NewSyscallError("mount", unix.Mount("", target, "", propagation, ""))
	})
}

func (s *Store) inNodeNamespace(work func() error) error {
	if s.NodeNamespaces == "" {
		return work()
	}
	namespace, err := os.Open(filepath.Join(s.NodeNamespaces, "mnt"))
	if err != nil {
		return err
	}
	defer namespace.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // Never unlocked, so the thread ends with the goroutine.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			result <- os.NewSyscallError("unshare", err)
		} else if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			result <- os.NewSyscallError("setns", err)
		} else {
			result <- work()
		}
	}()
	return <-result
}
