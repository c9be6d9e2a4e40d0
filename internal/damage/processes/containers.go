package processes

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/tree"
)

// container is a control group directly below a pod's. Its zero value stands for a
// process that is in no pod.
type container struct{ pod, name string }

// podGroup matches the end of a pod's group and its container's, as kubelet's cgroupfs
// and systemd drivers name them. It needs no more of the path, whose start depends on
// the cgroup namespace.
var podGroup = regexp.MustCompile(`[/-]pod([0-9a-f_-]{32,36})(?:\.slice)?[/:]([^/\n]+)`)

// containerIn reads /proc/PID/cgroup, of cgroup v1 or v2, for a container of one of some pods.
func containerIn(groups string, pods []string) container {
	for _, match := range podGroup.FindAllStringSubmatch(groups, -1) {
		if pod := strings.ReplaceAll(match[1], "_", "-"); slices.Contains(pods, pod) {
			return container{pod, match[2]}
		}
	}
	return container{}
}

// readGroups is a variable so that a test need make no control group on its machine.
var readGroups = func(p process) ([]byte, error) { return os.ReadFile(p.path("cgroup")) }

// KillContainers sends SIGKILL to every process of the containers that were given one of
// the volumes, and returns how many there were. It does not wait for them to exit.
// It looks at no process outside the volumes' pods.
func KillContainers(volumes ...Volume) (killed int, err error) {
	k := newKiller(volumes)
	if len(k.pods) == 0 {
		return 0, nil
	}
	// A process that has been sent SIGKILL can no longer fork. So once a listing has
	// nothing new, no child has got away. Only a node that forks without pause uses up the rounds.
	const mostRounds = 100
	for range mostRounds {
		news, err := k.inspectNew()
		if err = errors.Join(err, k.killDoomed()); err != nil || !news {
			return k.killed, err
		}
	}
	return k.killed, nil
}

// HasContainer reports whether KillContainers would find any, and kills nothing.
func HasContainer(v Volume) bool {
	k := newKiller([]Volume{v})
	_, _ = k.inspectNew() // What cannot be listed is not found.
	return slices.Contains(slices.Collect(maps.Values(k.doomed)), true)
}

type killer struct {
	volumes []Volume
	pods    []string
	// nodeSites are where the node itself has mounts.
	nodeSites map[site]uint64

	seen map[process]bool
	// spared are the pods' processes that have not been killed.
	spared map[process]container
	doomed map[container]bool
	killed int
}

func newKiller(volumes []Volume) *killer {
	k := &killer{
		volumes: volumes, nodeSites: sitesOf(process(os.Getpid()).mounts()),
		seen: map[process]bool{}, spared: map[process]container{}, doomed: map[container]bool{},
	}
	for _, v := range volumes {
		k.pods = append(k.pods, v.Pods...)
	}
	return k
}

func (k *killer) containerOf(p process) container {
	groups, _ := readGroups(p)
	return containerIn(string(groups), k.pods)
}

// inspectNew reports whether there was any process that it had not seen before.
func (k *killer) inspectNew() (news bool, err error) {
	all, err := others()
	for _, p := range all {
		if k.seen[p] {
			continue
		}
		k.seen[p], news = true, true
		c := k.containerOf(p)
		// Some runtimes keep a helper in the pod's group, and in the node's mount namespace.
		if namespace := p.mountNamespace(); c == (container{}) || namespace == process(1).mountNamespace() {
			continue
		}
		k.spared[p] = c
		k.doomed[c] = k.doomed[c] || slices.ContainsFunc(k.volumes, func(v Volume) bool {
			return slices.Contains(v.Pods, c.pod) && (k.hasMount(p, v.Filesystems) || p.hasDevice(v.Devices))
		})
	}
	return news, err
}

func (k *killer) killDoomed() error {
	var failures []error
	for p, c := range k.spared {
		if !k.doomed[c] {
			continue
		}
		delete(k.spared, p)
		// The handle is a pidfd. Taken before the check, it cannot stand for a process
		// that has been given the same ID since.
		handle, _ := os.FindProcess(int(p)) // It never fails on Linux.
		if k.containerOf(p) == c {
			k.killed++
			if err := handle.Kill(); !errors.Is(err, os.ErrProcessDone) {
				failures = append(failures, err)
			}
		}
		failures = append(failures, handle.Release())
	}
	return errors.Join(failures...)
}

// site is the directory that a mount covers, named so that it is the same in every
// namespace: by its own filesystem, and its path in that.
type site struct {
	filesystem uint64
	path       string
}

// sitesOf returns the filesystem that is mounted on each site.
func sitesOf(mounts []*mountinfo.Info) map[site]uint64 {
	byID := map[int]*mountinfo.Info{}
	for _, mount := range mounts {
		byID[mount.ID] = mount
	}
	sites := map[site]uint64{}
	for _, mount := range mounts {
		if parent := byID[mount.Parent]; parent != nil {
			sites[site{deviceOf(parent), path.Join(parent.Root, strings.TrimPrefix(mount.Mountpoint, parent.Mountpoint))}] = deviceOf(mount)
		}
	}
	return sites
}

// hasMount reports whether a filesystem was mounted for the process's container. One
// that shows through a hostPath of the node covers the same site as the node's own mount.
func (k *killer) hasMount(p process, filesystems []uint64) bool {
	if len(filesystems) == 0 {
		return false
	}
	for at, filesystem := range sitesOf(p.mounts()) {
		if _, onNode := k.nodeSites[at]; onNode || !slices.Contains(filesystems, filesystem) {
			continue
		}
		// The volume may have been published for another pod a moment ago.
		if _, onNode := sitesOf(process(os.Getpid()).mounts())[at]; !onNode {
			return true
		}
	}
	return false
}

// kernelName matches the names under which a privileged container has every loop device.
var kernelName = regexp.MustCompile(`^loop\d+$`)

// hasDevice reports whether the process has one of the devices open, or was given a
// node for it below /dev.
func (p process) hasDevice(devices []uint64) bool {
	if len(devices) == 0 {
		return false
	}
	if p.hasDeviceOpen(devices) {
		return true
	}
	// The container decides what is there, so the search follows no link and has a limit.
	dev, err := os.OpenFile(p.path("root/dev"), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer dev.Close()
	ctx, stop := context.WithTimeout(context.Background(), time.Second)
	defer stop()
	found := errors.New("found")
	return errors.Is(tree.Walk(ctx, int(dev.Fd()), func(entry tree.Entry) error {
		if !kernelName.MatchString(entry.Path()) && isDevice(entry.Parent, entry.Name, unix.AT_SYMLINK_NOFOLLOW, devices) {
			return found
		}
		return nil
	}), found)
}
