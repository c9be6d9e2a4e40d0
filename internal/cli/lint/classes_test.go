package lint

import (
	"strings"
	"testing"
)

func TestClassesAreJudgedAsTheDriverJudgesThem(t *testing.T) {
	const storageClass = "apiVersion: storage.k8s.io/v1\nkind: StorageClass\nmetadata: {name: gp3}\nprovisioner: "
	for manifest, want := range map[string]string{
		storageClass + "faultcsi.io\nparameters:\n  type: io2\n  fsType: xfs":                                    "",
		storageClass + "ebs.csi.aws.com\nparameters:\n  fsType: ntfs":                                            "",
		storageClass + "faultcsi.io\nparameters:\n  type: io2\n  fsType: ntfs":                                   `f:7: error: StorageClass/gp3: parameter "fsType": unknown filesystem`,
		storageClass + "faultcsi.io\nparameters:\n  faultcsi.io/file-layer: sometimes":                           `f:6: error: StorageClass/gp3: parameter "faultcsi.io/file-layer"`,
		"apiVersion: v1\nkind: VolumeAttributesClass\ndriverName: faultcsi.io\nparameters: {faults: hang}":       `did you mean "faultcsi.io/faults"`,
		"apiVersion: v1\nkind: VolumeSnapshotClass\ndriver: faultcsi.io\nparameters: {faultcsi.io/faults: hang}": "set rules on the claim",
	} {
		findings := Check("f", []byte(manifest))
		if want == "" && len(findings) > 0 || want != "" && (len(findings) != 1 || !strings.Contains(findings[0].String(), want)) {
			t.Errorf("%s\ngot %v, want %q", manifest, findings, want)
		}
	}
}
