// Package mountpoint makes, finds and removes mounts by their paths.
package mountpoint

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// Programs mounts and unmounts by running a program, as other drivers do. It is
// slow, so it runs only where the system call fails, to give the error in the
// words that people know.
var Programs = sync.OnceValue(func() mountutils.Interface { return mountutils.NewWithoutSystemd("") })

// IsMounted reports whether something is mounted on a path. It never asks the
// filesystem, which may be dead or be our own FUSE.
func IsMounted(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_SYMLINK_NOFOLLOW, 0, &stat)
	if err != nil {
		return errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOTCONN)
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// Bind mounts source on target. The attributes are set before the mount is
// attached, since a later change would not reach the node's copy of it.
func Bind(source, target string, attributes uint64) error {
	return bind(source, target, unix.MountAttr{Attr_set: attributes})
}

// BindPrivately is Bind for a mount that must not receive what is later mounted
// below its source.
func BindPrivately(source, target string) error {
	return bind(source, target, unix.MountAttr{Propagation: unix.MS_PRIVATE})
}

func bind(source, target string, attributes unix.MountAttr) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: source, Err: err}
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return &os.PathError{Op: "mount_setattr", Path: source, Err: err}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// Unmount removes whatever is mounted on a path.
func Unmount(path string) error {
	for IsMounted(path) {
		var err error
		poll.Within(poll.Briefly, func() bool {
			err = unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
			return !errors.Is(err, unix.EBUSY)
		})
		if err != nil {
			return Programs().Unmount(path)
		}
	}
	return nil
}

// Remove removes a mount point along with its mounts.
func Remove(path string) error {
	if err := Unmount(path); err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Make makes a directory or, to mount a file on, a file.
func Make(path string, isFile bool) error {
	var err error
	if isFile {
		err = unix.Mknod(path, unix.S_IFREG|0o640, 0)
	} else {
		err = unix.Mkdir(path, 0o750)
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return &os.PathError{Op: "create", Path: path, Err: err}
	}
	return nil
}
