package drivertest

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Volume makes one volume's calls. Its fields may be changed between them.
type Volume struct {
	Driver     *Driver
	Name, ID   string
	Size       int64
	Capability *csi.VolumeCapability
	Parameters map[string]string
	// Mutable is the parameters of the VolumeAttributesClass that it is created with.
	Mutable map[string]string
	Source  *csi.VolumeContentSource
	// Context is the volume context of a publish.
	Context map[string]string
	// Staging and Target are the paths that the node calls name.
	Staging, Target string
	ReadOnly        bool
}

// Volume describes a small volume, and makes no call.
func (d *Driver) Volume(name string, filesystem faults.Filesystem) *Volume {
	v := &Volume{
		Driver: d, Name: name, ID: string(storage.IDFor(name)), Size: 64 << 20, Parameters: maps.Clone(d.Parameters),
		Capability: &csi.VolumeCapability{
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: string(filesystem)}},
		},
	}
	v.Staging, v.Target = filepath.Join(d.Dir, v.ID, "staging"), filepath.Join(d.Dir, v.ID, "target")
	switch filesystem {
	case faults.RawBlock:
		v.Capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	case faults.XFS:
		v.Size = 320 << 20
	case faults.Ext4:
	}
	Must(d.t, os.MkdirAll(v.Staging, 0o750))
	return v
}

// At returns the same volume with another target, as a second pod has.
func (v *Volume) At(name string) *Volume {
	other := *v
	other.Target = filepath.Join(filepath.Dir(v.Target), name)
	return &other
}

// Call sends one of the calls that a rule can name, and returns its error.
// Snapshot calls are about the one snapshot, and the one group, of this volume.
func (v *Volume) Call(ctx context.Context, rpc faults.RPC) error {
	_, err := v.Answer(ctx, rpc)
	return err
}

// Do makes calls that must succeed.
func (v *Volume) Do(calls ...faults.RPC) *Volume {
	v.Driver.t.Helper()
	for _, rpc := range calls {
		if err := v.Call(context.Background(), rpc); err != nil {
			v.Driver.t.Fatalf("%s of %s: %v", rpc, v.Name, err)
		}
	}
	return v
}

// Fails makes a call that must fail with this code and with text in its message.
func (v *Volume) Fails(rpc faults.RPC, code codes.Code, text string) {
	v.Driver.t.Helper()
	WantError(v.Driver.t, v.Call(context.Background(), rpc), code, text)
}

// WantError ends the test unless an error has this code and text in its message.
func WantError(t testing.TB, err error, code codes.Code, text string) {
	t.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}

// SetUp is the calls that take a volume from nothing to a pod, and TearDown
// those that take it back.
var (
	SetUp    = []faults.RPC{faults.CreateVolume, faults.ControllerPublishVolume, faults.NodeStageVolume, faults.NodePublishVolume}
	TearDown = []faults.RPC{faults.NodeUnpublishVolume, faults.NodeUnstageVolume, faults.ControllerUnpublishVolume, faults.DeleteVolume}
)

// Up makes the SetUp calls.
func (v *Volume) Up() *Volume {
	v.Driver.t.Helper()
	return v.Do(SetUp...)
}

// Down makes the TearDown calls.
func (v *Volume) Down() {
	v.Driver.t.Helper()
	v.Do(TearDown...)
}

// WithRules sets the rules that the volume is created with.
func (v *Volume) WithRules(rules string) *Volume {
	v.Parameters[faults.RulesKey] = rules
	return v
}

// TrySetRules changes the rules through ControllerModifyVolume.
func (v *Volume) TrySetRules(ctx context.Context, rules string) error {
	_, err := v.Driver.ControllerModifyVolume(ctx, &csi.ControllerModifyVolumeRequest{
		VolumeId: v.ID, MutableParameters: map[string]string{faults.RulesKey: rules},
	})
	return err
}

// SetRules is TrySetRules that must succeed. The change is in force on return.
func (v *Volume) SetRules(rules string) *Volume {
	v.Driver.t.Helper()
	Must(v.Driver.t, v.TrySetRules(context.Background(), rules))
	return v
}

// Status returns what the driver made of the rules.
func (v *Volume) Status() faults.Status {
	v.Driver.t.Helper()
	response, err := v.Driver.ControllerGetVolume(context.Background(), &csi.ControllerGetVolumeRequest{VolumeId: v.ID})
	Must(v.Driver.t, err)
	parsed, err := faults.ParseStatus(response.GetVolume().GetVolumeContext()[faults.StatusKey])
	Must(v.Driver.t, err)
	return parsed
}

// AwaitState waits until a rule of this fault is in a state, and returns it.
func (v *Volume) AwaitState(fault string, state faults.State) (rule faults.RuleStatus) {
	v.Driver.t.Helper()
	testenv.Eventually(v.Driver.t, fault+" to be "+string(state), func() bool {
		return slices.ContainsFunc(v.Status().Rules, func(r faults.RuleStatus) bool {
			rule = r
			return r.Fault == fault && r.State == state
		})
	})
	return rule
}

// DataPath returns a file in the published filesystem, or the published device.
func (v *Volume) DataPath() string {
	if v.Capability.GetBlock() != nil {
		return v.Target
	}
	return filepath.Join(v.Target, "data")
}

// Devices asks the kernel for the volume's loop devices.
func (v *Volume) Devices() []string { return v.Driver.Devices(v.ID) }

// IsMounted asks the kernel whether something is mounted on a path.
func (v *Volume) IsMounted(path string) bool {
	return slices.Contains(testenv.Mounts(v.Driver.t, path), path)
}
