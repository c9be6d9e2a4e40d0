package storage

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	mountutils "k8s.io/mount-utils"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// programs mounts and unmounts by running a program, as other drivers do. It is
// slow, so it runs only once the system call has failed, to give the error in
// the words that people know.
var programs = sync.OnceValue(func() mountutils.Interface { return mountutils.NewWithoutSystemd("") })

// isMountPoint never asks the filesystem, which may be dead or be our own FUSE.
func isMountPoint(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC|unix.AT_SYMLINK_NOFOLLOW, 0, &stat)
	if err != nil {
		return errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOTCONN)
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// CheckKernel says why this machine cannot run volumes.
func CheckKernel() error {
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		return errors.New("the driver needs Linux 5.12 or later, for mount_setattr")
	}
	return loop.Available()
}

// bind mounts source on target. The attributes are set before the mount is
// attached, since a later change would not reach the node's copy of it.
func bind(source, target string, attributes uint64) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: source, Err: err}
	}
	defer unix.Close(tree)
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: attributes}); err != nil {
		return &os.PathError{Op: "mount_setattr", Path: source, Err: err}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "mount", Path: target, Err: err}
	}
	return nil
}

// unmount removes whatever is mounted on a path.
func unmount(path string) error {
	for isMountPoint(path) {
		var err error
		poll.Within(poll.Briefly, func() bool {
			err = unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
			_, onPurpose := heldTargets.Load(path)
			return onPurpose || !errors.Is(err, unix.EBUSY)
		})
		if err != nil {
			return programs().Unmount(path)
		}
	}
	return nil
}

// removeMount removes a mount point along with its mounts.
func removeMount(path string) error {
	if err := unmount(path); err != nil {
		return err
	}
	return removeIfThere(path)
}

// makeMountPoint makes a directory or, to mount a file on, a file.
func makeMountPoint(path string, isFile bool) error {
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

// ParseMountOptions splits a caller's options, and refuses those that could
// harm the node or that are not about a filesystem.
func ParseMountOptions(flags []string) ([]string, error) {
	var options []string
	for _, flag := range flags {
		for option := range strings.SplitSeq(flag, ",") {
			option = strings.TrimSpace(option)
			if slices.Contains([]string{"errors=panic", "dev", "bind", "rbind", "remount", "move"}, option) {
				return nil, failf(ErrInvalid, "the mount option %s is not allowed", option)
			}
			if option != "" {
				options = append(options, option)
			}
		}
	}
	return options, nil
}

// bindAttributes returns the limits that a target takes from its options.
func bindAttributes(options []string, readOnly bool) uint64 {
	attributes := uint64(unix.MOUNT_ATTR_NODEV)
	if readOnly {
		attributes |= unix.MOUNT_ATTR_RDONLY
	}
	if slices.Contains(options, "noexec") {
		attributes |= unix.MOUNT_ATTR_NOEXEC
	}
	if slices.Contains(options, "nosuid") {
		attributes |= unix.MOUNT_ATTR_NOSUID
	}
	return attributes
}
