package storage

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// CheckKernel says why this machine cannot run volumes.
func CheckKernel() error {
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		return errors.New("the driver needs Linux 5.12 or later, for mount_setattr")
	}
	return loop.Available()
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
