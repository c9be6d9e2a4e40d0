package router_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestMain(m *testing.M) {
	routertest.ServeNodeIfAsked()
	slog.SetLogLoggerLevel(slog.LevelError)
	testenv.Main(m)
}

var rawBlock = &csi.VolumeCapability{
	AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}},
}

// rig makes the calls of the sidecars, on raw block volumes.
type rig struct {
	*routertest.Cluster
	*routertest.Router
	t testing.TB
}

func newRig(t testing.TB) *rig {
	cluster := routertest.Start(t)
	return &rig{cluster, cluster.StartRouter(), t}
}

// restartRouter also gives the test a router that has seen every change of the Nodes, and has no backoff pending.
func (r *rig) restartRouter() {
	r.Kill()
	r.Router = r.StartRouter()
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) wantError(err error, code codes.Code, text string) {
	r.t.Helper()
	drivertest.WantError(r.t, err, code, text)
}

// retry repeats a call as a sidecar does. The call must never report anything missing.
func (r *rig) retry(call func() error) {
	r.t.Helper()
	testenv.Eventually(r.t, "a call to succeed", func() bool {
		err := call()
		if status.Code(err) == codes.NotFound {
			r.t.Fatal(err)
		}
		return err == nil
	})
}

// addObject tells the API server of a claim or a PersistentVolume.
func (r *rig) addObject(kind, namespace, name, uid string) {
	r.t.Helper()
	r.must(r.Objects.Tracker().Add(&metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(uid)},
	}))
}

func volumeOn(node *routertest.Node, name, rules string) *csi.CreateVolumeRequest {
	request := &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: 2 << 30}, VolumeCapabilities: []*csi.VolumeCapability{rawBlock},
		Parameters: map[string]string{faults.RulesKey: rules},
	}
	if node != nil {
		request.AccessibilityRequirements = &csi.TopologyRequirement{
			Preferred: []*csi.Topology{{Segments: map[string]string{names.TopologyKey: node.Name}}},
		}
	}
	return request
}

func (r *rig) create(request *csi.CreateVolumeRequest) string {
	r.t.Helper()
	response, err := r.CreateVolume(r.t.Context(), request)
	r.must(err)
	return response.GetVolume().GetVolumeId()
}

func (r *rig) attachWithin(ctx context.Context, id string, node *routertest.Node) error {
	_, err := r.ControllerPublishVolume(ctx, &csi.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node.Name, VolumeCapability: rawBlock})
	return err
}

func (r *rig) attach(id string, node *routertest.Node) error {
	return r.attachWithin(r.t.Context(), id, node)
}

func (r *rig) detach(id string, node *routertest.Node) error {
	_, err := r.ControllerUnpublishVolume(r.t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: node.Name})
	return err
}

func (r *rig) delete(id string) error {
	_, err := r.DeleteVolume(r.t.Context(), &csi.DeleteVolumeRequest{VolumeId: id})
	return err
}

func (r *rig) moveTo(id string, node *routertest.Node) {
	r.t.Helper()
	r.must(r.attach(id, node))
	r.must(r.detach(id, node))
}

func (r *rig) setRules(id, rules string) {
	r.t.Helper()
	_, err := r.ControllerModifyVolume(r.t.Context(), &csi.ControllerModifyVolumeRequest{VolumeId: id, MutableParameters: map[string]string{faults.RulesKey: rules}})
	r.must(err)
}

// open does for an attached volume what kubelet would, and opens it as a pod would. The function undoes all that.
func (r *rig) open(id string, node *routertest.Node) (*os.File, func()) {
	r.t.Helper()
	ctx, kubelet := r.t.Context(), csi.NewNodeClient(r.Dial(node.Endpoint()))
	staging := filepath.Join(r.Dir, node.Name+"-"+id)
	target := staging + ".dev"
	r.must(os.MkdirAll(staging, 0o700))
	_, err := kubelet.NodeStageVolume(ctx, &csi.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: staging, VolumeCapability: rawBlock})
	r.must(err)
	_, err = kubelet.NodePublishVolume(ctx, &csi.NodePublishVolumeRequest{VolumeId: id, StagingTargetPath: staging, TargetPath: target, VolumeCapability: rawBlock})
	r.must(err)
	device, err := os.OpenFile(target, os.O_RDWR|os.O_SYNC, 0)
	r.must(err)
	return device, func() {
		r.must(device.Close())
		r.retry(func() error {
			_, unpublishErr := kubelet.NodeUnpublishVolume(ctx, &csi.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: target})
			_, unstageErr := kubelet.NodeUnstageVolume(ctx, &csi.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: staging})
			return errors.Join(unpublishErr, unstageErr)
		})
	}
}

// use attaches a volume, gives work its device, and detaches it.
func (r *rig) use(id string, node *routertest.Node, work func(device *os.File) error) {
	r.t.Helper()
	r.retry(func() error { return r.attach(id, node) })
	device, release := r.open(id, node)
	err := work(device)
	release()
	r.must(err)
	r.retry(func() error { return r.detach(id, node) })
}

// fill writes new random data to the volume, and returns it.
func (r *rig) fill(id string, node *routertest.Node, size int) []byte {
	r.t.Helper()
	data := make([]byte, size)
	_, _ = rand.Read(data)
	r.use(id, node, func(device *os.File) error {
		_, err := device.Write(data)
		return err
	})
	return data
}

func (r *rig) wantData(id string, node *routertest.Node, want []byte) {
	r.t.Helper()
	r.use(id, node, func(device *os.File) error {
		got := make([]byte, len(want))
		if _, err := device.ReadAt(got, 0); err != nil || bytes.Equal(got, want) {
			return err
		}
		return errors.New("the volume's data has changed")
	})
}

// awaitOneCopy waits until one node has the volume in service and no node has anything else of it, and returns that node.
func (r *rig) awaitOneCopy(id string) (owner *routertest.Node) {
	r.t.Helper()
	testenv.Eventually(r.t, "just one copy of the volume", func() bool {
		var all []string
		for _, node := range []*routertest.Node{r.Node1, r.Node2} {
			if files := slices.DeleteFunc(node.Files(), func(file string) bool { return !strings.Contains(file, id) }); len(files) > 0 {
				owner, all = node, append(all, files...)
			}
		}
		return slices.Equal(all, []string{"volumes/" + id + ".img", "volumes/" + id + ".state"})
	})
	return owner
}
