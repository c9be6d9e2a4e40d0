package driver

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func hasGrown(t *testing.T, v *drivertest.Volume) bool {
	t.Helper()
	return capacity(t, v) > v.Size*3/4
}

// needOnlineGrowth skips a test that this machine cannot run even as root.
func needOnlineGrowth(t *testing.T, kind faults.Filesystem) {
	t.Helper()
	var capabilities [2]unix.CapUserData
	must(t, unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0]))
	if kind == faults.Ext4 && capabilities[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		t.Skip("NOT TESTED: growing a mounted ext4 takes CAP_SYS_RESOURCE, which root lacks on this machine")
	}
}

func TestGrowthWhilePublished(t *testing.T) {
	withAndWithoutDiskLayer(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		needOnlineGrowth(t, kind)
		v := d.Volume("v", kind).Up()
		data := write(t, v)
		inUse, err := os.Open(v.DataPath()) // So that no remount can stand in.
		must(t, err)
		v.Size *= 4
		want(t, hasGrown(t, v.Do(faults.ControllerExpandVolume, faults.NodeExpandVolume)), "growth")
		must(t, inUse.Close())
		wantData(t, v, data)
		v.Down()
	})
}

func TestGrowthWhileDetached(t *testing.T) {
	withAndWithoutDiskLayer(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Up()
		data := write(t, v)
		v.Size *= 4
		v.Do(unpublish, unstage, detach, faults.ControllerExpandVolume, attach, stage, publish, faults.NodeExpandVolume)
		want(t, hasGrown(t, v), "growth")
		wantData(t, v, data)
		v.Down()
	})
}

func TestExt4GrowsWithTheNextPodIfTheDriverLacksTheCapability(t *testing.T) {
	d := drivertest.New(t)
	d.Program = filepath.Join(d.Dir, "faultcsi")
	script := "#!/bin/sh\nexec setpriv --bounding-set -sys_resource '" + drivertest.Binary() + `' "$@"`
	must(t, os.WriteFile(d.Program, []byte(script), 0o700))
	d.Restart()
	v := d.Volume("v", faults.Ext4).Up()
	data := write(t, v)

	v.Size *= 4
	v.Do(faults.ControllerExpandVolume).Fails(faults.NodeExpandVolume, codes.FailedPrecondition, "it will grow when the pod is replaced")
	want(t, !hasGrown(t, v), "no growth under the pod")
	want(t, hasGrown(t, v.Do(unpublish, publish, faults.NodeExpandVolume)), "growth for the next pod")

	v.Size *= 4
	v.SetRules("resize-ignored").Do(faults.ControllerExpandVolume, faults.NodeExpandVolume).SetRules(faults.None)
	want(t, hasGrown(t, v.Do(unpublish, publish)), "the growth that a rule skipped, for the next pod")
	wantData(t, v, data)
	v.Down()
	d.WantNothingLeft()
}
