package driver

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// The fixtures are data directories as released programs stored them. Never make
// one anew; add another beside them for each new format.

const (
	format1Size = 8 << 20
	format1Text = "stored in format 1\n"
)

// The fixture has a volume with a file, a rule that has fired twice, damage that is
// yet to be undone, and a snapshot.
func TestFormat1Opens(t *testing.T) {
	d := drivertest.New(t)
	must(t, os.Mkdir(d.DataDir, 0o700))
	run(t, "tar", "-xSzf", "testdata/format1.tar.gz", "-C", d.DataDir)
	d.Restart()

	v := d.Volume("format1", faults.Ext4)
	v.Size = format1Size
	rule := v.Status().Rules[0]
	want(t, rule.Rule == "bad-superblock times=3" && rule.Fired == 2, "the rule and its count")
	restore := d.Volume("restore", faults.Ext4).FromSnapshot(v.SnapshotID())
	v.Do(attach).Fails(stage, codes.Internal, "bad superblock")
	for _, each := range []*drivertest.Volume{v, restore} {
		wantData(t, each.Up(), []byte(format1Text))
		each.Down()
	}
	v.Do(faults.DeleteSnapshot)
	d.WantNothingLeft()
}

// storedFault is a volume of format1-faults.tar.gz, which commit fb6d025 left when
// it was killed with all of them in force. Each holds a file, and has one rule.
type storedFault struct {
	name, rule string
	fired      int64
	// hasSnapshot says that one was taken under the rule.
	hasSnapshot bool
	// goesOn checks the rule in force, and healed what its removal must do with no further call.
	goesOn, healed func(*testing.T, *drivertest.Volume)
}

var storedFaults = []storedFault{
	{name: "call-count", rule: "error rpc=ValidateVolumeCapabilities times=3", fired: 2, goesOn: func(t *testing.T, v *drivertest.Volume) {
		want(t, outcomes(t, v, 2, func() {}) == "x.", "one firing left")
	}},
	{name: "file-count", rule: "io-error op=open path=data times=3", fired: 2, goesOn: func(t *testing.T, v *drivertest.Volume) {
		_, err := os.ReadFile(v.Up().DataPath())
		want(t, errors.Is(err, unix.EIO), "one firing left")
		wantData(t, v, []byte(format1Text))
	}},

	// These have answered OK for work that is still to be done.
	{name: "leaked-mount", rule: "leaked-mount", fired: 1, healed: func(_ *testing.T, v *drivertest.Volume) { v.Do(detach) }},
	{name: "volume-in-use", rule: "volume-in-use", fired: 1, healed: wantDevices(0), goesOn: func(_ *testing.T, v *drivertest.Volume) {
		v.Fails(remove, codes.FailedPrecondition, "VolumeInUse")
	}},
	{name: "device-not-found", rule: "device-not-found", fired: 1, goesOn: wantDevices(0), healed: wantDevices(1)},
	{name: "false-success", rule: "false-success rpc=NodeStageVolume", fired: 1, healed: wantStaged},
	{name: "missing-staging-device", rule: "missing-staging-device", fired: 1, healed: wantStaged},
	{name: "not-mounted", rule: "not-mounted", fired: 1},
	{name: "resize-ignored", rule: "resize-ignored", fired: 1, goesOn: wantImageSize(format1Size), healed: wantImageSize(2 * format1Size)},

	// These have made damage that is still to be undone.
	{name: "bad-superblock", rule: "bad-superblock", fired: 1, hasSnapshot: true, healed: wantSoundImage},
	{name: "fsck-errors", rule: "fsck-errors", fired: 1, hasSnapshot: true, healed: wantSoundImage},
	{name: "inodes-full", rule: "inodes-full", fired: 1, hasSnapshot: true},
	{name: "disk-full", rule: "disk-full", fired: 1, hasSnapshot: true},
	{name: "disk-failure", rule: "disk-failure", fired: 1},
	{name: "read-only", rule: "read-only", fired: 1},
	{name: "power-loss", rule: "power-loss", fired: 1},
	{name: "stale-mount", rule: "stale-mount", fired: 1},
	{name: "private-mount", rule: "private-mount", fired: 1},
	{name: "extra-mount-ref", rule: "extra-mount-ref", fired: 1},
	{name: "stray-files", rule: "stray-files", fired: 1, healed: func(_ *testing.T, v *drivertest.Volume) { v.Do(unpublish) }},
}

func wantDevices(n int) func(*testing.T, *drivertest.Volume) {
	return func(t *testing.T, v *drivertest.Volume) { want(t, len(v.Devices()) == n, "another number of devices") }
}

func wantStaged(t *testing.T, v *drivertest.Volume) {
	want(t, v.IsMounted(v.Staging), "the stage done")
}

func wantSoundImage(t *testing.T, v *drivertest.Volume) { run(t, "e2fsck", "-fn", imagePath(v)) }

func wantImageSize(size int64) func(*testing.T, *drivertest.Volume) {
	return func(t *testing.T, v *drivertest.Volume) {
		image, err := os.Stat(imagePath(v))
		want(t, err == nil && image.Size() == size, "an image of another size")
	}
}

func TestFormat1CountsAndDamageOpenAndHeal(t *testing.T) {
	d := drivertest.New(t)
	run(t, "tar", "-xSzf", "testdata/format1-faults.tar.gz", "-C", d.Dir)
	// The state names kubelet's paths, which lay in the directory that the file "origin" names.
	run(t, "sh", "-ec", `cd "$0"; sed -i "s|$(cat origin)|$0|g" data/*/*.state`, d.Dir)
	d.Restart()

	for _, stored := range storedFaults {
		t.Log(stored.name)
		v := d.Volume(stored.name, faults.Ext4)
		v.Size = format1Size
		rules := v.Status().Rules
		if len(rules) != 1 || rules[0].Rule != stored.rule || rules[0].Fired != stored.fired {
			t.Fatalf("got %+v, want %q with a count of %d", rules, stored.rule, stored.fired)
		}
		if stored.goesOn != nil {
			stored.goesOn(t, v)
		}
		v.SetRules(faults.None)
		if stored.healed != nil {
			stored.healed(t, v)
		}
		wantWhole(t, v.Do(unpublish, attach, stage, publish))
		if stored.hasSnapshot {
			wantWhole(t, d.Volume("restore", faults.Ext4).FromSnapshot(v.SnapshotID()).Up())
			v.Do(faults.DeleteSnapshot)
		}
	}
	d.WantNothingLeft()
}

// wantWhole checks a published volume of the fixture, and removes it.
func wantWhole(t *testing.T, v *drivertest.Volume) {
	t.Helper()
	testenv.Eventually(t, "the status to have no rule", func() bool { return len(v.Status().Rules) == 0 })
	wantData(t, v, []byte(format1Text))
	const ownInodes = 16
	var usage unix.Statfs_t
	must(t, unix.Statfs(v.Target, &usage))
	want(t, usage.Files-usage.Ffree < ownInodes && usage.Bavail > usage.Blocks/2, "the inodes and the space free")
	write(t, v)
	v.Down()
}
