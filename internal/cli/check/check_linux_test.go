package check

import (
	"os"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func linux(major, minor uint) func(uint, uint) bool {
	return func(wantMajor, wantMinor uint) bool {
		return major > wantMajor || major == wantMajor && minor >= wantMinor
	}
}

func TestEachLackIsOneDifference(t *testing.T) {
	for want, spoil := range map[string]func(*Node){
		"":             func(*Node) {},
		"No volume":    func(n *Node) { n.Volumes = unix.ENODEV },
		"io-error and": func(n *Node) { n.FUSE = unix.ENOENT },
		"faultcsi-xfs": func(n *Node) { n.XFS = unix.ENODEV },
		"snapshotted":  func(n *Node) { n.Pause = unix.ENOSYS },
		"gives EIO":    func(n *Node) { n.KernelAtLeast = linux(6, 8) },
	} {
		node := Node{CanGrowMountedExt4: true, KernelAtLeast: linux(6, 15), DataMount: mountinfo.Info{FSType: "ext4", Optional: "shared:1"}}
		spoil(&node)
		if got := node.Differences(); len(got) != min(len(want), 1) || !strings.Contains(strings.Join(got, ""), want) {
			t.Errorf("got %q, want one with %q", got, want)
		}
	}
}

func TestProbeLeavesNothingAndFindsThatCopiesWork(t *testing.T) {
	dir := t.TempDir()
	node, err := Probe(dir)
	if left, _ := os.ReadDir(dir); err != nil || node.Pause != nil || len(left) > 0 {
		t.Errorf("got %v and %v, and it left %v", err, node.Pause, left)
	}
}

func TestProbeSeesTheDataDirectorysMount(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("memory", dir, "tmpfs", 0, ""); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(dir, 0) })
	for propagation, shared := range map[uintptr]bool{unix.MS_PRIVATE: false, unix.MS_SHARED: true} {
		if err := unix.Mount("", dir, "", propagation, ""); err != nil {
			t.Fatal(err)
		}
		node, err := Probe(dir)
		got := strings.Join(node.Differences(), "\n")
		if err != nil || !strings.Contains(got, "is in memory") || strings.Contains(got, "not on a shared mount") == shared {
			t.Errorf("shared %v: got %v and:\n%s", shared, err, got)
		}
		// The tests of the driver need all of these, so this machine has them.
		if node.Volumes != nil || node.FUSE != nil || node.XFS != nil {
			t.Errorf("found something missing:\n%s", got)
		}
	}
}
