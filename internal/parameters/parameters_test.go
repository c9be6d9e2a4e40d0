package parameters

import (
	"fmt"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

type set = map[string]string

func TestOtherDriversParametersAreAccepted(t *testing.T) {
	for _, parameters := range []set{
		{"type": "gp3", "iops": "3000", "throughput": "125", "encrypted": "true", "tagSpecification_1": "a=b"},
		{"type": "pd-ssd", "replication-type": "regional-pd", "labels": "a=b"},
		{"skuName": "Premium_LRS", "cachingMode": "ReadOnly", "faultDomain": "2", "default": "x"},
		{"numberOfReplicas": "3", "linstor.csi.linbit.com/layerList": "drbd", "filesystem": "gpfs0", "fsName": "tank"},
		{"deletionPolicy": "Delete", "csi.storage.k8s.io/node-stage-secret-name": "key", "": ""},
	} {
		for _, class := range []Class{StorageClass, SnapshotClass, GroupSnapshotClass} {
			if err := Check(class, parameters); err != nil {
				t.Errorf("%s: %v", class, err)
			}
		}
	}
}

func TestOtherDriversAttributesAreAccepted(t *testing.T) {
	for _, key := range []string{
		"type", "iops", "throughput", "tagSpecification_1", "skuName", "DiskIOPSReadWrite", "DiskMBpsReadWrite", "provisioned-iops",
		"maxReadBps", "performanceLevel", "burstingEnabled", "storagePolicyID", "numberOfReplicas", "vendor.example/anything",
	} {
		if err := Check(AttributesClass, set{key: "1"}); err != nil {
			t.Error(err)
		}
	}
}

func TestWhatWasMeantForThisDriverIsRefused(t *testing.T) {
	for _, c := range []struct {
		class      Class
		parameters set
		want       string
	}{
		{StorageClass, set{"faultcsi.io/fault": "hang"}, `did you mean "faultcsi.io/faults"`},
		{StorageClass, set{"faultsci.io/faults": "hang"}, `did you mean "faultcsi.io/faults"`},
		{StorageClass, set{"faults": "hang"}, `did you mean "faultcsi.io/faults"`},
		{AttributesClass, set{"fileLayer": "always"}, `did you mean "faultcsi.io/file-layer"`},
		{StorageClass, set{"faultcsi.io/file_layer": "always"}, `did you mean "faultcsi.io/file-layer"`},
		{StorageClass, set{"faultcsi.io/speed": "1"}, "own parameters are"},
		{StorageClass, set{"faultcsi.io/disk_layer": "always"}, `did you mean "faultcsi.io/disk-layer"`},
		{StorageClass, set{faults.DiskLayerKey: "yes"}, `"yes"`},
		{StorageClass, set{faults.FileLayerKey: "yes"}, `"yes"`},
		{AttributesClass, set{"colour": "blue"}, "nothing that can change about a disk"},
		{StorageClass, set{"csi.storage.k8s.io/secret-name": "ceph"}, "needs no Secret"},
		{SnapshotClass, set{faults.RulesKey: "hang"}, "set rules on the claim"},
		{StorageClass, set{"fsType": "btrfs"}, "use ext4 or xfs"},
		{StorageClass, set{"fs": "xfs", FilesystemKey: "ext4"}, "keep one"},
		{StorageClass, set{"fsType": "xfs", FilesystemKey: "xfs"}, "keep one"},
		{StorageClass, set{"csi.storage.k8s.io/fsType": "xfs"}, `did you mean "csi.storage.k8s.io/fstype"`},
		{StorageClass, set{"csi.storage.k8s.io/provisioner-secret-name": "ceph"}, "needs no Secret"},
	} {
		if err := Check(c.class, c.parameters); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s %v: got %v, want %s", c.class, c.parameters, err, c.want)
		}
	}
}

func TestSpellingsOfTheFilesystem(t *testing.T) {
	for _, key := range []string{FilesystemKey, "fstype", "fsType", "FSType", "fs_type", "fs-type", "fs", "fileSystem", "vendor.example/fsType"} {
		if got, err := Filesystem(set{key: "XFS", "type": "ext4"}); got != faults.XFS || err != nil {
			t.Errorf("%s: got %q, %v", key, got, err)
		}
	}
}
