// Package kernel tells which Linux is running, for behaviour that cannot be probed.
package kernel

import (
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"
)

// AtLeast reports whether the kernel is this version or a later one.
func AtLeast(major, minor uint) bool {
	var system unix.Utsname
	_ = unix.Uname(&system) // It fails only for a bad pointer.
	release, err := version.ParseGeneric(unix.ByteSliceToString(system.Release[:]))
	return err == nil && release.AtLeast(version.MajorMinor(major, minor))
}

// StopsExt4OnError reports whether ext4 fails everything with EIO after an error, reads
// too, rather than turn read-only. Only an error would show it, and that cannot be taken back.
func StopsExt4OnError() bool { return AtLeast(6, 6) && !AtLeast(6, 15) }
