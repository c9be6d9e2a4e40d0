package workload

import (
	"cmp"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/internal/testing/apiserver"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Kind is a kind of volume.
type Kind struct {
	faults.Shape
	// Layered volumes have the file layer under every pod.
	Layered bool
	// OnDiskLayer volumes have the disk layer under their device.
	OnDiskLayer bool
}

// Has reports whether such a volume always has what a fault needs of layers.
func (k Kind) Has(needs faults.Needs) bool {
	needs = needs.For(k.Shape)
	return (k.Layered || !needs.FileLayer) && (k.OnDiskLayer || !needs.DiskLayer)
}

// Kinds lists every kind of volume.
var Kinds = []Kind{
	{Shape: faults.Shape{Filesystem: faults.Ext4}},
	{Shape: faults.Shape{Filesystem: faults.XFS}},
	{Shape: faults.Shape{Filesystem: faults.RawBlock}},
	{Shape: faults.Shape{Filesystem: faults.Ext4}, Layered: true},
	{Shape: faults.Shape{Filesystem: faults.XFS}, Layered: true},
	{Shape: faults.Shape{Filesystem: faults.Ext4, Inline: true}},
	{Shape: faults.Shape{Filesystem: faults.Ext4}, OnDiskLayer: true},
	{Shape: faults.Shape{Filesystem: faults.XFS}, OnDiskLayer: true},
	{Shape: faults.Shape{Filesystem: faults.RawBlock}, OnDiskLayer: true},
	{Shape: faults.Shape{Filesystem: faults.Ext4}, OnDiskLayer: true, Layered: true},
	{Shape: faults.Shape{Filesystem: faults.Ext4, Inline: true}, OnDiskLayer: true},
}

func (k Kind) String() string {
	switch {
	case k.OnDiskLayer:
		k.OnDiskLayer = false
		return "disk-" + k.String()
	case k.Inline:
		return "inline"
	case k.Layered:
		return "layered-" + string(k.Filesystem)
	}
	return cmp.Or(string(k.Filesystem), "block")
}

const (
	// ClaimName is the name of every workload's claim, each in its own namespace.
	ClaimName = "data"
	// smallSize keeps it quick to use up every inode. XFS cannot be so small.
	smallSize = 16 << 20
)

// Workload is a volume, its objects in the API server, and the pod that uses it.
type Workload struct {
	*drivertest.Volume
	Kind Kind
	// Standing is rules that stay among the mutable parameters through every trial.
	Standing string
	// BeforeHealing, if set, runs in each trial once its faults have been provoked.
	BeforeHealing func()

	t                                  *testing.T
	node                               *Node
	namespace, claim, persistentVolume apiserver.Key

	// created and running are what kubelet believes, which a fault can make untrue.
	created, running bool
	// promisedSize is the size that an expansion has answered OK to.
	promisedSize int64
	// hasFiles says that the pod's files were written, and mayBeBlank that the
	// volume was then restored under a rule that loses them.
	hasFiles, mayBeBlank bool
	canary               canary
	remounts             *remountWatch
	// overwrites counts those of the present scratch file, each of which writes other data.
	overwrites uint64
	// stuck counts the pod's operations that a stalled disk holds though they were killed.
	stuck atomic.Int64

	// rules are those of the trial in progress.
	rules []*trialRule
	// calls are those that kubelet has yet to make in that trial.
	calls []faults.RPC
	// story is what has happened, to print with a failure.
	story []string
}

// Workload makes a volume's objects, and no call.
func (n *Node) Workload(t *testing.T, name string, kind Kind) *Workload {
	t.Helper()
	w := &Workload{Volume: n.Volume(names.VolumePrefix+name, kind.Filesystem), Kind: kind, t: t, node: n}
	if kind.Filesystem != faults.XFS {
		w.Size = smallSize
	}
	if kind.Layered {
		w.Parameters[faults.FileLayerKey] = "always"
	}
	if kind.OnDiskLayer {
		w.Parameters[faults.DiskLayerKey] = "always"
	}
	w.canary.create(t, w.Target)
	uid := types.UID(name)
	w.namespace = n.api.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, UID: "namespace-" + uid}})
	if kind.Inline {
		w.ID = "csi-" + name
		w.Context = map[string]string{
			names.InlineKey: "true", "size": fmt.Sprint(w.Size),
			names.PodKey: "pod", names.PodNamespaceKey: name, names.PodUIDKey: name,
		}
		maps.Copy(w.Context, w.Parameters)
		return w
	}
	w.Parameters[names.VolumeKey], w.Parameters[names.ClaimNamespaceKey], w.Parameters[names.ClaimKey] = w.Name, name, ClaimName
	w.claim = n.api.Create(&corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Namespace: name, Name: ClaimName, UID: uid},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: w.Name},
	})
	w.persistentVolume = n.api.Create(&corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: w.Name, UID: "volume-" + uid},
		Spec: corev1.PersistentVolumeSpec{
			ClaimRef: &corev1.ObjectReference{Namespace: name, Name: ClaimName, UID: uid},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				CSI: &corev1.CSIPersistentVolumeSource{Driver: faults.DriverName, VolumeHandle: w.ID},
			},
		},
	})
	return w
}

// Start takes a volume that no fault strikes from any state to a running pod, and
// writes the pod's files.
func (w *Workload) Start() {
	w.t.Helper()
	w.Must(w.setUp()...)
	if err := w.writeFiles(); err != nil {
		w.fatalf("writing the pod's files: %v", err)
	}
}

// Remove takes the volume from any state to nothing.
func (w *Workload) Remove() {
	w.t.Helper()
	w.Must(w.tearDown()...)
}

func (w *Workload) setUp() []faults.RPC    { return w.received(drivertest.SetUp) }
func (w *Workload) tearDown() []faults.RPC { return w.received(drivertest.TearDown) }

// received leaves out the calls that this kind of volume never gets.
func (w *Workload) received(calls []faults.RPC) []faults.RPC {
	var received []faults.RPC
	for _, rpc := range calls {
		if !w.Kind.Inline || rpc.Facts().Inline {
			received = append(received, rpc)
		}
	}
	return received
}

func (w *Workload) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf(format, args...))
}

func (w *Workload) fatalf(format string, args ...any) {
	w.t.Helper()
	const longestStory = 60
	story := w.story[max(0, len(w.story)-longestStory):]
	w.t.Fatalf("%s\n%s (%s) had come this way:\n\t%s", fmt.Sprintf(format, args...), w.ID, w.Kind, strings.Join(story, "\n\t"))
}

// await waits until a condition on the rules' status holds.
func (w *Workload) await(what string, holds func() bool) {
	w.t.Helper()
	if !poll.Within(patience, func() bool { return holds() || w.node.Exited() }) || w.node.Exited() {
		w.fatalf("waited in vain for %s (the driver has exited: %t); the status is %+v", what, w.node.Exited(), w.statuses())
	}
}
