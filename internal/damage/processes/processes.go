// Package processes finds, through /proc, the processes that use a volume.
//
// It never asks a filesystem about itself, since that may be dead or hung.
package processes

import (
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Volume is how the kernel knows a volume.
type Volume struct {
	// Filesystems are the device numbers of its filesystem and of any layer above that.
	Filesystems []uint64
	// Devices are the numbers of a raw block volume's devices.
	Devices []uint64
	// Pods are the UIDs of the pods for which it is published.
	Pods []string
}

// process is the ID of a process. It can exit at any moment, and its methods then
// find nothing.
type process int

func (p process) path(name string) string { return "/proc/" + strconv.Itoa(int(p)) + "/" + name }

// others lists every process but this one, in the order of their IDs.
func others() ([]process, error) {
	names, err := namesIn("/proc")
	var all []process
	for _, name := range names {
		if pid, err := strconv.Atoi(name); err == nil && pid != os.Getpid() {
			all = append(all, process(pid))
		}
	}
	slices.Sort(all)
	return all, err
}

func namesIn(path string) ([]string, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(0)
}

func (p process) mountNamespace() string {
	link, _ := os.Readlink(p.path("ns/mnt"))
	return link
}

func (p process) mounts() []*mountinfo.Info {
	table, err := os.Open(p.path("mountinfo"))
	if err != nil {
		return nil
	}
	defer table.Close()
	mounts, _ := mountinfo.GetMountsFromReader(table, nil)
	return mounts
}

func deviceOf(mount *mountinfo.Info) uint64 {
	return unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))
}

// isDevice reports whether a name stands for one of some block devices.
func isDevice(dir int, name string, flags int, devices []uint64) bool {
	var stat unix.Statx_t
	err := unix.Statx(dir, name, flags|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE, &stat)
	return err == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK && slices.Contains(devices, unix.Mkdev(stat.Rdev_major, stat.Rdev_minor))
}
