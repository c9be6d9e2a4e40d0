package engine

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// world is an engine with one raw volume, and a cluster whose watches say nothing
// unless a test makes them.
type world struct {
	noCluster
	t      *testing.T
	engine *Engine

	mu      sync.Mutex
	objects map[faults.Source]Observation
	version uint64
}

var claim = Ref{PersistentVolume: "pvc-1", Namespace: "ns", Claim: "data", UID: "1"}

func newWorld(t *testing.T, classRules string) *world {
	t.Helper()
	w := &world{t: t, objects: map[faults.Source]Observation{}}
	w.restart(t.TempDir())
	request := &csi.CreateVolumeRequest{Name: claim.PersistentVolume, Parameters: map[string]string{
		faults.RulesKey: classRules, names.VolumeKey: claim.PersistentVolume,
		names.ClaimNamespaceKey: claim.Namespace, names.ClaimKey: claim.Claim,
	}}
	if _, _, err := w.engine.Handle(t.Context(), request, func(ctx context.Context) (proto.Message, error) {
		_, err := w.engine.Store.Create(ctx, storage.Spec{Name: request.GetName(), Access: storage.Access{Block: true}})
		return nil, err
	}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.stop)
	return w
}

func (w *world) stop() {
	for _, s := range w.engine.subjects() {
		s.close()
		s.reconcileNow() // Waits for one that is in progress.
	}
	w.engine.Store.Close()
}

func (w *world) restart(dir string) {
	if w.engine != nil {
		w.stop()
	}
	store, err := storage.Open(storage.Config{Dir: dir, Node: "node1"})
	if err != nil {
		w.t.Fatal(err)
	}
	w.engine = New(w.t.Context(), Config{Store: store, Cluster: w, OnFire: func(*faults.Fault) {}})
	w.engine.Start()
}

func (w *world) Fetch(context.Context, Ref) []Observation {
	w.mu.Lock()
	defer w.mu.Unlock()
	var found []Observation
	for _, source := range []faults.Source{faults.FromVolume, faults.FromClaim, faults.FromNamespace, faults.FromNode} {
		if o, exists := w.objects[source]; exists {
			found = append(found, o)
		}
	}
	return found
}

// put stores a new version of an object, with an annotation unless text is empty.
func (w *world) put(source faults.Source, ref Ref, text string) Observation {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.version++
	o := Observation{Source: source, Ref: ref, Volume: storage.IDFor(claim.PersistentVolume), Version: w.version}
	if text != "" {
		o.Setting = &Setting{Text: text}
	}
	w.objects[source] = o
	return o
}

func (w *world) remove(source faults.Source) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.objects, source)
}

func (w *world) call(request proto.Message) *status.Status {
	_, _, err := w.engine.Handle(w.t.Context(), request, func(context.Context) (proto.Message, error) { return nil, nil })
	return status.Convert(driver.Status(err))
}

func says(message string) string { return "error rpc=DeleteVolume message=" + message }

// wantDelete checks which rule, by its message, answers a DeleteVolume.
func (w *world) wantDelete(message string) {
	w.t.Helper()
	if got := w.call(&csi.DeleteVolumeRequest{VolumeId: string(storage.IDFor(claim.PersistentVolume))}); got.Message() != message {
		w.t.Fatalf("got %v, want %q", got, message)
	}
}

func TestTheStrongestSourceWinsAtTheNextCall(t *testing.T) {
	w := newWorld(t, says("parameters"))
	sources := []faults.Source{faults.FromNamespace, faults.FromClaim, faults.FromVolume}
	for _, source := range sources {
		w.put(source, claim, says(string(source)))
		w.wantDelete(string(source))
	}
	for _, source := range slices.Backward(sources) {
		w.wantDelete(string(source))
		w.put(source, claim, "")
	}
	w.wantDelete("parameters")
}

func TestALateEventDoesNotUndoANewerRead(t *testing.T) {
	w := newWorld(t, "")
	late := w.put(faults.FromClaim, claim, says("old"))
	w.put(faults.FromClaim, claim, says("new")+" times=2")
	w.wantDelete("new")
	w.engine.Observe(late)
	w.wantDelete("new")
	w.wantDelete("") // The count was not started again.
}

func TestADeletedClaimsRulesStayUntilTheVolumeSaysNone(t *testing.T) {
	w := newWorld(t, "")
	w.engine.Observe(w.put(faults.FromClaim, claim, says("last")))
	w.remove(faults.FromClaim)
	w.restart(w.engine.Store.Dir)
	w.wantDelete("last")

	namesake := claim
	namesake.UID = "2"
	w.put(faults.FromClaim, namesake, says("namesake"))
	w.wantDelete("last")
	w.put(faults.FromVolume, claim, faults.None)
	w.wantDelete("")

	w.put(faults.FromVolume, namesake, "")
	w.wantDelete("namesake")
}

func TestInvalidRulesBlockSetUpAndHealNothing(t *testing.T) {
	id := string(storage.IDFor(claim.PersistentVolume))
	for _, source := range []faults.Source{faults.FromClaim, faults.FromNode} {
		w := newWorld(t, "")
		w.put(faults.FromClaim, claim, says("valid"))
		w.wantDelete("valid")
		w.put(source, claim, "hnag")
		got := w.call(&csi.NodeStageVolumeRequest{VolumeId: id})
		if got.Code() != codes.FailedPrecondition || !strings.Contains(got.Message(), `did you mean "hang"?`) {
			t.Fatalf("on a %s: got %v", source, got)
		}
		if got := w.call(&csi.NodeUnstageVolumeRequest{VolumeId: id}); got.Code() != codes.OK {
			t.Fatalf("on a %s: teardown got %v", source, got)
		}
		w.restart(w.engine.Store.Dir)
		w.wantDelete("valid")
	}
}

func TestGlobsPickClaimsAndNodes(t *testing.T) {
	w := newWorld(t, "")
	w.put(faults.FromNamespace, claim, says("a pvc=db-*\n")+says("b node=node2\n")+says("c pvc=da?a node=node*"))
	w.wantDelete("c")
}
