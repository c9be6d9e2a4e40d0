package driver

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// isHeld asks whether an umount would fail, and leaves the mount in place: with
// MNT_EXPIRE the kernel only marks an idle mount, and any use clears the mark.
func isHeld(target string) bool {
	_ = unix.Access(target, unix.F_OK)
	return errors.Is(unix.Unmount(target, unix.MNT_EXPIRE), unix.EBUSY)
}

func TestAStuckTargetIsBusyForEveryoneUntilItHeals(t *testing.T) {
	on(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Up().SetRules("stuck-unpublish")
		want(t, !isHeld(v.Target), "no hold before the first call")
		v.Fails(unpublish, codes.Internal, "target is busy")
		want(t, errors.Is(unix.Unmount(v.Target, 0), unix.EBUSY), "an umount by hand to fail")
		d.Restart()
		testenv.Eventually(t, "the new driver to hold the target", func() bool { return isHeld(v.Target) })
		v.SetRules(faults.None)
		must(t, unix.Unmount(v.Target, 0))
		v.Down()
	})
}

func TestALazyUnmountCuresAStuckTarget(t *testing.T) {
	on(t, filesystems[:1], func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Up().SetRules("stuck-unpublish")
		v.Fails(unpublish, codes.Internal, "target is busy")
		must(t, unix.Unmount(v.Target, unix.MNT_DETACH))
		v.Do(unpublish, unstage, detach)
		want(t, v.Status().Rules[0].Fired == 1, "only the call that failed to count")
		v.Do(remove)
	})
}

func TestABusyDeviceIsBusyForEveryoneButCanBeDetached(t *testing.T) {
	on(t, filesystems[:1], func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Do(create, attach).SetRules("device-busy")
		busy := func() bool {
			device, err := os.OpenFile(v.Devices()[0], os.O_RDONLY|os.O_EXCL, 0)
			device.Close()
			return errors.Is(err, unix.EBUSY)
		}
		v.Fails(stage, codes.Internal, "mount point busy")
		want(t, busy(), "the device held between calls")
		d.Restart()
		testenv.Eventually(t, "the new driver to hold the device", busy)

		want(t, len(v.Do(detach).Devices()) == 0, "the device gone")
		d.Restart()
		want(t, len(v.Devices()) == 0, "no device for a volume that is detached")
		v.Do(attach).Fails(stage, codes.Internal, "mount point busy")
		v.SetRules(faults.None)
		want(t, !busy(), "the device free")
		v.Do(stage, publish).Down()
	})
}

func TestADeviceThatIsFoundAgainIsStillReadOnly(t *testing.T) {
	on(t, filesystems[:1], func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Do(create)
		_, err := d.ControllerPublishVolume(t.Context(), &csi.ControllerPublishVolumeRequest{
			VolumeId: v.ID, NodeId: drivertest.NodeID, VolumeCapability: v.Capability, Readonly: true,
		})
		must(t, err)
		v.SetRules("device-not-found").Fails(stage, codes.FailedPrecondition, "failed to find device path")
		v.SetRules(faults.None).Do(stage, publish)
		if err := os.WriteFile(v.DataPath(), nil, 0o600); !errors.Is(err, unix.EROFS) {
			t.Errorf("a write gave %v, want EROFS", err)
		}
		v.Down()
	})
}

func TestWhatIsMountedBelowABareTargetIsNeverEmptied(t *testing.T) {
	on(t, filesystems[:1], func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		other := d.Volume("other", kind).Up()
		data := write(t, other)
		hostPath := testenv.Dir(t) // On the same filesystem as the bare target.
		must(t, os.WriteFile(hostPath+"/precious", data, 0o600))

		for _, source := range []string{other.Target, hostPath} {
			v := d.Volume("v", kind).WithRules("not-mounted").Up()
			below := filepath.Join(v.Target, "nested", "below")
			must(t, os.MkdirAll(below, 0o755))
			must(t, unix.Mount(source, below, "", unix.MS_BIND, ""))
			v.Fails(unpublish, codes.Internal, "busy")
			must(t, unix.Unmount(below, 0))
			v.Down()
			want(t, unix.Access(v.Target, unix.F_OK) != nil, "the target gone")
			wantData(t, other, data)
			must(t, unix.Access(hostPath+"/precious", unix.F_OK))
		}
		other.Down()
	})
}

func TestAnExtraMountHealsWhateverIsMountedBelowTheVolume(t *testing.T) {
	on(t, filesystems[:1], func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Up().SetRules("extra-mount-ref")
		below := filepath.Join(v.Target, "below")
		must(t, os.Mkdir(below, 0o755))
		must(t, unix.Mount(testenv.Dir(t), below, "", unix.MS_BIND, ""))
		left := v.SetRules(faults.None).Status().Rules
		must(t, unix.Unmount(below, 0))
		if len(left) > 0 {
			t.Errorf("not healed: %+v", left)
		}
		v.Down()
	})
}
