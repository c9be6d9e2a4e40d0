//go:build linux

package datapath

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func (p *pod) awaitFreeInodes(want uint64) {
	p.t.Helper()
	testenv.Eventually(p.t, strconv.FormatUint(want, 10)+" free inodes", func() bool { return p.usage().Ffree == want })
}

func TestInodesStayFullWhateverThePodDeletes(t *testing.T) {
	on(t, []setup{ext4, layeredExt4}, func(t *testing.T, p *pod) {
		free := p.usage().Ffree
		p.SetRules("inodes-full").AwaitState("inodes-full", faults.Active)
		p.sh("rm -rf ./*; find . -delete 2>/dev/null || true")
		p.awaitFreeInodes(0)
		wantErrno(t, "a new file", p.write("new", nil), unix.ENOSPC)
		p.AwaitState("inodes-full", faults.Active)

		p.SetRules("none")
		p.awaitFreeInodes(free + 2) // The witness's, and that of lost+found.
		equal(t, "files", p.sh("find ."), ".")
	})
}

func TestInodesComeBackWhateverThePodMovesOrPlants(t *testing.T) {
	for name, c := range map[string]struct{ before, during, left string }{
		"a renamed lost+found": {"true", "mv lost+found old", "./old"},
		"a planted file":       {"echo mine > lost+found/.#orphans", "true", "./lost+found ./lost+found/.#orphans"},
		"a planted directory":  {"rmdir lost+found; mkdir .#orphans", "true", "./.#orphans"},
		"a privileged move":    {"true", "chattr -a .#orphans-*; mv .#orphans-* lost+found/moved", "./lost+found"},
		"a file of the pod's in the hoard": {
			"echo mine > 7", "chattr -a .#orphans-*; mv .#orphans-* box; mv 7 box", "./box ./box/7 ./lost+found",
		},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, []setup{ext4}, func(t *testing.T, p *pod) {
				p.sh(c.before)
				p.SetRules("inodes-full").AwaitState("inodes-full", faults.Active)
				p.sh(c.during)
				p.SetRules("none")
				testenv.Eventually(t, "the rule has healed", func() bool { return len(p.Status().Rules) == 0 })
				equal(t, "files", p.sh("find . -mindepth 1 ! -name witness | LC_ALL=C sort | head | xargs"), c.left)
				p.wantWorking()
			})
		})
	}
}

func TestInodesFullWaitsForRoomOnTheNode(t *testing.T) {
	d := drivertest.New(t)
	must(t, os.Mkdir(d.DataDir, 0o700))
	must(t, unix.Mount("tmpfs", d.DataDir, "tmpfs", 0, "size=250m"))
	d.Restart()
	v := d.Volume("large", faults.Ext4)
	v.Size = 60 << 30
	p := &pod{Volume: v.Up(), setup: ext4, t: t}
	free := p.usage().Ffree

	p.SetRules("inodes-full")
	testenv.Eventually(t, "the status says why", func() bool {
		rule := p.Status().Rules[0]
		return rule.State == faults.Pending && rule.Fired == 0 && strings.Contains(rule.Reason, "empty files: ")
	})
	equal(t, "free inodes", p.usage().Ffree, free)
	must(t, p.write("witness", witness))
	p.Down()
	d.WantNothingLeft()
	d.Kill()
	must(t, unix.Unmount(d.DataDir, unix.MNT_DETACH))
}
