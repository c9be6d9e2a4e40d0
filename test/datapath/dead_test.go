//go:build linux

package datapath

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// healByReplacement checks that only a new pod, and no more, ends the damage.
func (p *pod) healByReplacement(fault string) {
	p.t.Helper()
	p.SetRules("none")
	p.AwaitState(fault, faults.AwaitingRemount)
	p.At("second").Fails(faults.NodePublishVolume, codes.FailedPrecondition, "once no pod uses it")
	p.replace()
	p.wantWorking()
	equal(p.t, "rules in the status", len(p.Status().Rules), 0)
}

func TestDiskFailureOfReadsHealsInPlace(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		must(t, errorOf(p.readDisk())) // The first read changes the access time, which is a write.
		p.SetRules("disk-failure")
		wantErrno(t, "read", errorOf(p.readDisk()), unix.EIO)
		if p.SetRules("none"); p.stopsWithItsDisk() {
			p.healByReplacement("disk-failure")
		}
		p.wantWorking()
	})
}

// stopsWithItsDisk reports whether disk-failure makes the filesystem give up at once.
func (p *pod) stopsWithItsDisk() bool { return p.filesystem == faults.Ext4 && !kernel.AtLeast(6, 4) }

func TestDiskFailureOfWrites(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		open := p.open("open", 0)
		p.SetRules("disk-failure")
		if _, err := open.Write(witness); !p.stopsWithItsDisk() {
			must(t, err)
		}
		wantErrno(t, "fsync", open.Sync(), unix.EIO)
		_ = p.write("new", nil) // A change that needs the journal makes the filesystem give up.
		p.healByReplacement("disk-failure")
	})
}

func TestReadOnlyWithNoWriter(t *testing.T) {
	on(t, []setup{ext4, layeredExt4}, func(t *testing.T, p *pod) {
		equal(t, "the remark", p.SetRules("read-only").AwaitState("read-only", faults.Active).Reason, "")
		wantErrno(t, "a new file", p.write("new", nil), unix.EROFS)
		equal(t, "the witness", p.read("witness"), string(witness))
		p.healByReplacement("read-only")
	})
}

// A database always has a file open for writing.
func TestReadOnlyStrikesAFileThatIsOpen(t *testing.T) {
	on(t, []setup{ext4, layeredExt4}, func(t *testing.T, p *pod) {
		want, stops := unix.EROFS, kernel.StopsExt4OnError() && p.setup == ext4
		if stops {
			want = unix.EIO
		}
		open := p.open("open", 0)
		p.SetRules("read-only").AwaitState("read-only", faults.Active)
		p.Driver.Restart()
		rule := p.AwaitState("read-only", faults.Active)
		equal(t, "EIO in the remark "+rule.Reason, strings.Contains(rule.Reason, "EIO"), stops)

		_, err := open.WriteString("x")
		if !kernel.AtLeast(6, 6) { // The write may go into the cache, as after any real error.
			err = cmp.Or(err, open.Sync())
		}
		wantErrno(t, "an open file", err, want)
		wantErrno(t, "a new file", p.write("new", nil), want)
		if stops {
			wantErrno(t, "a read", errorOf(p.readDisk()), unix.EIO)
		} else {
			equal(t, "the witness", p.read("witness"), string(witness))
		}
		p.healByReplacement("read-only")
	})
}

func TestAShutdownKeepsOnlyWhatWasSynced(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		must(t, p.write("log", []byte("synced")))
		open := p.open("log", os.O_APPEND)
		must(t, errorOf(open.WriteString(" and not")))
		p.SetRules("filesystem-shutdown")
		wantErrno(t, "write", errorOf(open.WriteString("x")), unix.EIO)
		p.AwaitState("filesystem-shutdown", faults.AwaitingRemount)

		p.replace() // The rule is still set, and strikes only once.
		p.wantWorking()
		// As after a real power cut, ext4 may have kept the length of what was lost.
		equal(t, "the log", strings.TrimRight(p.read("log"), "\x00"), "synced")
		equal(t, "firings", p.AwaitState("filesystem-shutdown", faults.Done).Fired, 1)
	})
}

// XFS can answer OK to the fsync of a directory whatever became of its log.
func TestAShutdownKeepsARenameWhoseFsyncSucceeds(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		dir := p.openToRead(".")
		must(t, os.Rename(p.path("witness"), p.path("renamed")))
		p.SetRules("filesystem-shutdown")
		acknowledged := dir.Sync() == nil
		p.replace()
		if _, err := os.Stat(p.path("renamed")); acknowledged {
			must(t, err)
		} else if err != nil {
			p.wantWorking()
		}
	})
}

func TestStaleMount(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		open := p.open("open", 0)
		p.SetRules("stale-mount")
		wantErrno(t, "an open file", errorOf(open.WriteString("x")), unix.ENOTCONN)
		wantErrno(t, "the root", errorOf(os.Stat(p.Target)), unix.ENOTCONN)
		p.Do(faults.NodePublishVolume, faults.NodeGetVolumeStats)
		p.healByReplacement("stale-mount")
	})
}

func TestADeadFilesystemHasNotHealedWhileItIsStaged(t *testing.T) {
	on(t, []setup{ext4, xfs}, func(t *testing.T, p *pod) {
		p.SetRules("filesystem-shutdown; leaked-mount").AwaitState("filesystem-shutdown", faults.AwaitingRemount)
		p.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume)
		wantErrno(t, "the staging path", os.Mkdir(p.Staging+"/new", 0o755), unix.EIO)
		rule := p.Status().Rules[0]
		equal(t, "state", rule.State, faults.AwaitingRemount)
		equal(t, rule.Reason, strings.Contains(rule.Reason, "still staged"), true)

		p.SetRules("filesystem-shutdown").AwaitState("filesystem-shutdown", faults.Done)
		equal(t, "still staged", p.IsMounted(p.Staging), false)
		p.Do(faults.NodeStageVolume, faults.NodePublishVolume)
		p.wantWorking()
	})
}

func TestReadOnlyStrikesEachNewPod(t *testing.T) {
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		p.SetRules("read-only").AwaitState("read-only", faults.Active)
		p.replace()
		equal(t, "firings", p.AwaitState("read-only", faults.Active).Fired, 2)
		wantErrno(t, "a new file", p.write("new", nil), unix.EROFS)
	})
}

func TestReadOnlyNeedsNoWritableSys(t *testing.T) {
	// This changes only the mount in the tests' own namespace.
	must(t, unix.MountSetattr(unix.AT_FDCWD, "/sys", 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
	defer func() {
		must(t, unix.MountSetattr(unix.AT_FDCWD, "/sys", 0, &unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}))
	}()
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		p.SetRules("read-only")
		wantErrno(t, p.Status().Rules[0].Reason, p.write("new", nil), unix.EROFS)
		p.healByReplacement("read-only")
	})
}

func TestReadOnlyDoesNotFireOnAFilesystemThatHasStopped(t *testing.T) {
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		p.SetRules("filesystem-shutdown").SetRules("filesystem-shutdown; read-only")
		wantErrno(t, "a new file", p.write("new", nil), unix.EIO)
		rule := p.Status().Rules[1]
		equal(t, "state", rule.State, faults.Pending)
		equal(t, "firings", rule.Fired, 0)

		p.replace()
		p.AwaitState("read-only", faults.Active)
		wantErrno(t, "the next pod", p.write("new", nil), unix.EROFS)
	})
}
