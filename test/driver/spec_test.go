package driver

import (
	"fmt"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// asking returns the same volume with a changed capability.
func asking(v *drivertest.Volume, change func(*csi.VolumeCapability)) *drivertest.Volume {
	other := *v
	other.Capability = proto.CloneOf(v.Capability)
	change(other.Capability)
	return &other
}

func forBlock(c *csi.VolumeCapability) {
	c.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
}
func forXFS(c *csi.VolumeCapability)     { c.GetMount().FsType = "xfs" }
func forNoAtime(c *csi.VolumeCapability) { c.GetMount().MountFlags = []string{"noatime"} }

func wantCode(t *testing.T, v *drivertest.Volume, rpc faults.RPC, code codes.Code, how string) {
	t.Helper()
	if err := v.Call(t.Context(), rpc); err == nil || !strings.Contains(err.Error(), "code = "+code.String()) {
		t.Errorf("%s %s: got %v, want %s", rpc, how, err, code)
	}
}

func TestARepeatWithOtherArgumentsIsAConflict(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4)
	v.Parameters[faults.FileLayerKey] = "auto"
	v.Up()
	d.Restart()
	other := *v
	other.Parameters = map[string]string{faults.FileLayerKey: "always"}
	wantCode(t, &other, create, codes.AlreadyExists, "with other parameters")
	for _, rpc := range []faults.RPC{attach, stage, publish} {
		wantCode(t, asking(v, forBlock), rpc, codes.AlreadyExists, "as a raw device")
		wantCode(t, asking(v, forXFS), rpc, codes.AlreadyExists, "as XFS")
	}
	for _, rpc := range []faults.RPC{stage, publish} {
		wantCode(t, asking(v, forNoAtime), rpc, codes.AlreadyExists, "with other mount flags")
	}
	write(t, v.Up())
	v.Down()
	d.WantNothingLeft()
}

func TestACapabilityThatTheVolumeLacksIsAFailedPrecondition(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).Do(create, attach)
	for _, rpc := range []faults.RPC{stage, publish} {
		wantCode(t, asking(v, forXFS), rpc, codes.FailedPrecondition, "as XFS")
		wantCode(t, asking(v, func(c *csi.VolumeCapability) { c.GetMount().FsType = "btrfs" }), rpc, codes.FailedPrecondition, "as btrfs")
		wantCode(t, asking(v, func(c *csi.VolumeCapability) { c.AccessType = nil }), rpc, codes.InvalidArgument, "with no access type")
		v.Do(rpc)
	}
	v.Down()
	d.WantNothingLeft()
}

func TestTheStatusFitsACSIMap(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.RawBlock).Do(create)
	for _, count := range []int{1, 20, faults.MaxRules} {
		var rules strings.Builder
		for id := range count {
			fmt.Fprintf(&rules, "missing-endpoints probability=0.5 id=%0200d\n", id)
		}
		answer, err := v.SetRules(rules.String()).Answer(t.Context(), faults.ControllerGetVolume)
		must(t, err)
		size := len(faults.StatusKey) + len(answer.(*csi.ControllerGetVolumeResponse).GetVolume().GetVolumeContext()[faults.StatusKey])
		if status := v.Status(); size > 4096 || status.Shortened != (count > 1) || len(status.Rules) < min(count, 20) {
			t.Errorf("for %d rules the status has %d bytes and %d rules, and is shortened: %t", count, size, len(status.Rules), status.Shortened)
		}
	}
	v.Down()
}
