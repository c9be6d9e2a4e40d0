//go:build linux

package databases

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// disk is a volume whose power can be cut again and again.
type disk struct {
	*drivertest.Volume
	t          *testing.T
	filesystem faults.Filesystem
	// flaw is a rule that stays in force through the cuts, and held one that lasts until the next.
	flaw, held string

	cuts int
	// unflushed and lost count sectors over all cuts, and lossyCuts those that lost any.
	unflushed, lost, lossyCuts int
}

func (d *disk) path(name string) string { return filepath.Join(d.Target, name) }

func (d *disk) sync() {
	d.t.Helper()
	root, err := os.Open(d.Target)
	must(d.t, err)
	defer root.Close()
	must(d.t, unix.Syncfs(int(root.Fd())))
}

// holdFlush stops the disk at its next flush, when its cache is fullest, until the power is cut.
func (d *disk) holdFlush() {
	d.t.Helper()
	d.held = "hung-disk op=flush"
	d.SetRules(d.held + "\n" + d.flaw)
	testenv.Eventually(d.t, "a flush", func() bool {
		return slices.ContainsFunc(d.Status().Rules, func(r faults.RuleStatus) bool { return r.Fault == "hung-disk" && r.Fired > 0 })
	})
}

// cutPower kills nothing, as there is no cluster. The volume stays dead until its files are closed.
func (d *disk) cutPower() {
	d.t.Helper()
	d.cuts++
	d.SetRules(d.rules())
	d.held = ""
}

func (d *disk) rules() string {
	return fmt.Sprintf("power-loss keep=random seed=%d\n%s\n%s", *seed<<20+uint64(d.cuts), d.held, d.flaw)
}

var beyondRepair = regexp.MustCompile(`mount failed|'fsck' found errors`)

// awaitPower waits until the volume is mounted again, and fails if its filesystem is beyond repair.
func (d *disk) awaitPower() error {
	d.t.Helper()
	var cut faults.RuleStatus
	testenv.Eventually(d.t, "the power to come back", func() bool {
		cut = d.SetRules(d.rules()).Status().Rules[0] // A call makes the driver try again at once.
		return cut.State == faults.Done || beyondRepair.MatchString(cut.Reason)
	})
	if cut.State != faults.Done {
		return errors.New(cut.Reason)
	}
	var lost, unflushed int
	if _, err := fmt.Sscanf(cut.Reason, "lost %d of %d unflushed sectors", &lost, &unflushed); err != nil || cut.Fired != 1 {
		d.t.Fatalf("the status does not say what the cut did: %+v", cut)
	}
	d.lost, d.unflushed, d.lossyCuts = d.lost+lost, d.unflushed+unflushed, d.lossyCuts+min(lost, 1)
	return nil
}

// wantSoundFilesystem unmounts the volume, and has the filesystem's own checker read it.
func (d *disk) wantSoundFilesystem() {
	d.t.Helper()
	d.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume, faults.ControllerUnpublishVolume)
	image := filepath.Join(d.Driver.DataDir, "volumes", d.ID+".img")
	checker := exec.Command("e2fsck", "-fn", image)
	if d.filesystem == faults.XFS {
		checker = exec.Command("xfs_repair", "-nf", image)
	}
	_, err := output(checker)
	must(d.t, err)
}
