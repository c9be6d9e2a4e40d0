// Package check finds what works differently on the node that it runs on.
// It tries each thing out where that does no harm, and goes by the kernel's version for the rest.
package check

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/kernel"
)

// Node is what was found. An error is why the thing is missing.
type Node struct {
	// Volumes is why no volume can work: an old kernel, or no loop devices.
	Volumes   error
	FUSE, XFS error
	// Pause is why the writes to a volume cannot be held back while it is copied.
	Pause              error
	CanGrowMountedExt4 bool
	KernelAtLeast      func(major, minor uint) bool

	DataDir string
	// DataMount is the mount that holds DataDir.
	DataMount mountinfo.Info
}

// Probe examines this node. It leaves nothing behind, though the kernel may load a module.
func Probe(dataDir string) (Node, error) {
	mounts, err := mountinfo.GetMounts(func(mount *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(dataDir+"/", strings.TrimSuffix(mount.Mountpoint, "/")+"/"), false
	})
	if err != nil || len(mounts) == 0 {
		return Node{}, errors.Join(fmt.Errorf("no mount holds %s", dataDir), err)
	}
	slices.Reverse(mounts) // Of two mounts on one path, the later is on top.
	deepest := slices.MaxFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
	return Node{
		Volumes:            storage.CheckKernel(),
		FUSE:               opened(unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)),
		XFS:                opened(unix.Fsopen("xfs", unix.FSOPEN_CLOEXEC)),
		Pause:              tryPause(dataDir),
		CanGrowMountedExt4: hasCapability(unix.CAP_SYS_RESOURCE),
		KernelAtLeast:      kernel.AtLeast,
		DataDir:            dataDir,
		DataMount:          *deepest,
	}, nil
}

// opened closes a descriptor that was opened only to see whether it can be.
func opened(fd int, err error) error {
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

// tryPause needs the kernel's userfaultfd or FUSE, and a filesystem that lets one write wait for another.
func tryPause(dataDir string) error {
	dir, err := os.MkdirTemp(dataDir, "check-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	works, err := storage.PauseWorks(dir)
	if err == nil && !works {
		return fmt.Errorf("the filesystem of %s cannot hold back writes", dataDir)
	}
	return err
}

func hasCapability(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// Differences says, a sentence each, what will not work here as the docs describe it.
func (n Node) Differences() []string {
	var found []string
	when := func(applies bool, format string, args ...any) {
		if applies {
			found = append(found, fmt.Sprintf(format, args...))
		}
	}
	when(n.Volumes != nil, "No volume can work: %v.", n.Volumes)
	when(!strings.Contains(n.DataMount.Optional, "shared:"), "%s is not on a shared mount, so pods will not see their volumes. Run `mount --make-rshared /`.", n.DataDir)
	when(n.FUSE != nil, "There is no FUSE (/dev/fuse: %v), so the file layer, the disk layer and their faults, such as io-error and slow-disk, cannot work, and nor can power-loss. Run `modprobe fuse`.", n.FUSE)
	when(n.XFS != nil, "The kernel has no XFS (%v), so volumes of the class faultcsi-xfs cannot be mounted.", n.XFS)
	when(n.Pause != nil, "A volume cannot be snapshotted or cloned while it is attached: %v.", n.Pause)
	when(!n.CanGrowMountedExt4, "Without CAP_SYS_RESOURCE, an expanded ext4 volume grows only when its pod is replaced.")

	filesystem := n.DataMount.FSType
	when(filesystem == "tmpfs" || filesystem == "ramfs" || filesystem == "rootfs",
		"%s is in memory, so volumes use up the node's memory and are lost when it restarts. Choose a --data-dir on a disk.", n.DataDir)

	// Only an error or a dead disk shows how ext4 takes one, so these go by the version.
	when(!n.KernelAtLeast(5, 19), "Before Linux 5.19, an fsync that is under way as filesystem-shutdown strikes ext4 can report success for lost data.")
	when(!n.KernelAtLeast(6, 4), "Before Linux 6.4, disk-failure stops ext4 at once, so healing it always needs a new pod.")
	when(!n.KernelAtLeast(6, 6), "Before Linux 6.6, under read-only a write to a file that was already open can succeed, and its fsync gets EROFS.")
	when(n.KernelAtLeast(6, 6) && !n.KernelAtLeast(6, 15),
		"On Linux 6.6 to 6.14, read-only gives EIO rather than EROFS to a pod that has a file open for writing, as a database has. On the file layer (--layer file) it gives EROFS.")
	return found
}
