package router_test

import (
	"errors"
	"testing"

	"google.golang.org/grpc/codes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/names"
)

func (r *rig) loseRecord(id string) {
	r.t.Helper()
	r.must(r.API.CoreV1().ConfigMaps(names.Namespace).Delete(r.t.Context(), id, metav1.DeleteOptions{}))
}

// deleteManifestsAt does what deleting the manifests does, at a step of a move to the second node.
func (r *rig) deleteManifestsAt(step routertest.Step, id string) {
	killed := r.killAt(step, r.Node2, r.Kill)
	_ = r.attach(id, r.Node2) // Whether it fails depends on the step.
	<-killed
	r.loseRecord(id)
	r.restartRouter()
}

func TestLostRecordsAreRebuiltFromTheNodes(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	data := r.fill(id, r.Node2, 1<<20)
	snapshot := r.snapshot(id)
	r.loseRecord(id)
	r.loseRecord(snapshot)
	r.Node2.Kill()
	r.wantError(r.delete(id), codes.Unavailable, "")
	r.Node2.Start()

	r.wantData(id, r.Node1, data)
	restored := r.restore("restored", snapshot)
	r.wantData(restored, r.Node1, data)
	r.must(errors.Join(r.delete(id), r.delete(restored), r.deleteSnapshot(snapshot)))
	r.AwaitNothingLeft()
}

func TestRecordThatIsLostDuringAMoveIsRebuilt(t *testing.T) {
	r := newRig(t)
	r.addObject("PersistentVolume", "", "data", "")
	id := r.create(volumeOn(r.Node1, "data", ""))
	for _, step := range moveSteps {
		for _, next := range []*routertest.Node{r.Node1, r.Node2} {
			t.Logf("lost %s, and then wanted on %s", step, next.Name)
			data := r.fill(id, r.Node1, 1<<20)
			r.awaitOneCopy(id)
			r.deleteManifestsAt(step, id)
			r.retry(func() error { return r.detach(id, r.Node2) })
			r.wantData(id, next, data)
			r.StartSweeping()
			r.awaitOneCopy(id)
			r.restartRouter()
		}
	}
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestOldParkedCopyNeverTakesThePlaceOfALostRecord(t *testing.T) {
	r := newRig(t)
	r.addObject("PersistentVolume", "", "data", "")
	id := r.create(volumeOn(r.Node1, "data", ""))
	r.killAt("after Update", r.Node2, r.Node1.Kill)
	data := r.fill(id, r.Node2, 1<<20)
	r.OnStep(func(routertest.Step) {})
	r.loseRecord(id)

	r.Node2.Kill()
	r.Node1.Start()
	r.restartRouter()
	r.wantError(r.attach(id, r.Node1), codes.Unavailable, "")

	pods := r.API.CoreV1().Pods(names.Namespace)
	pod, err := pods.Get(t.Context(), r.Node2.Name, metav1.GetOptions{})
	r.must(errors.Join(err, pods.Delete(t.Context(), r.Node2.Name, metav1.DeleteOptions{})))
	r.restartRouter()
	r.wantError(r.attach(id, r.Node1), codes.Unavailable, "node node2")

	r.must(r.API.Tracker().Add(pod))
	r.Node2.Start()
	r.wantData(id, r.Node1, data)
	r.StartSweeping()
	r.awaitOneCopy(id)
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestParkedCopyOfADeletedVolumeIsDeleted(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	r.deleteManifestsAt("after Fetch", id)
	r.wantError(r.attach(id, r.Node1), codes.NotFound, "")
	r.StartSweeping()
	r.AwaitNothingLeft()
}

// When the manifests are applied again, the router can be up before a node's pod has an address.
func TestLostRecordWaitsForANodeThatIsStarting(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node2, "data", ""))
	data := r.fill(id, r.Node2, 1<<20)
	r.loseRecord(id)
	setAddress := func(address string) {
		pods := r.API.CoreV1().Pods(names.Namespace)
		pod, err := pods.Get(t.Context(), r.Node2.Name, metav1.GetOptions{})
		r.must(err)
		pod.Status.PodIP = address
		_, err = pods.UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
		r.must(err)
		r.restartRouter()
	}

	setAddress("")
	r.wantError(r.attach(id, r.Node1), codes.Unavailable, "not running on node node2")
	r.wantError(r.delete(id), codes.Unavailable, "not running on node node2")
	setAddress("127.0.0.1")
	r.wantData(id, r.Node1, data)
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}
