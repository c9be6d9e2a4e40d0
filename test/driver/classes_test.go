package driver

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestClassesOfOtherDriversWork(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("vendor", faults.XFS)
	v.Capability.GetMount().FsType = ""
	v.Parameters = map[string]string{"type": "io2", "iopsPerGB": "200", "fs_type": "xfs"}
	v.Mutable = map[string]string{"throughput": "125"}
	v.Up()
	var stat unix.Statfs_t
	drivertest.Must(t, unix.Statfs(v.Target, &stat))
	if stat.Type != unix.XFS_SUPER_MAGIC {
		t.Errorf("the filesystem's type is %#x, want XFS", stat.Type)
	}

	_, err := d.ControllerModifyVolume(t.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: v.ID, MutableParameters: map[string]string{"iops": "4000"}})
	drivertest.Must(t, err)
	_, err = d.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
		Name: v.Name, SourceVolumeId: v.ID, Parameters: map[string]string{"tagSpecification_1": "team=db"},
	})
	drivertest.Must(t, err)
	_, err = d.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{
		Name: v.Name, SourceVolumeIds: []string{v.ID}, Parameters: map[string]string{"deletionPolicy": "Delete"},
	})
	drivertest.Must(t, err)
	v.Do(faults.DeleteSnapshot, faults.DeleteVolumeGroupSnapshot).Down()
	d.WantNothingLeft()
}
