package timeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/testing/fakeapi"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

const namespace = "shop"

var epoch = time.Now().Add(-time.Hour).Truncate(time.Second)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// since gives a time in seconds, or "-" for none.
func since(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return fmt.Sprint(t.Sub(epoch).Seconds())
}

func expect[T any](t *testing.T, list []T, describe func(T) string, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range list {
		got = append(got, describe(entry))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func window(f Fault) string {
	return strings.Join([]string{f.Target, f.Rule, since(f.Set), since(f.Fired), since(f.Ended)}, " ")
}

func pod(uid types.UID, ready corev1.ConditionStatus, restarts int32) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "db-0", UID: uid, CreationTimestamp: metav1.NewTime(at(0))},
		Status: corev1.PodStatus{
			Phase:      corev1.PodRunning,
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.NewTime(at(30))}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "db", RestartCount: restarts, LastTerminationState: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{Reason: "Error", ExitCode: 137, FinishedAt: metav1.NewTime(at(25))},
			}}},
		},
	}
}

func claim(rules ...faults.RuleStatus) *corev1.PersistentVolumeClaim {
	status, _ := json.Marshal(faults.Status{Rules: rules})
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: "data", UID: "1", Annotations: map[string]string{faults.StatusKey: string(status)},
	}}
}

// event is about the claim, and occurs at each of the times.
func event(reason, message string, times ...float64) *corev1.Event {
	name := fmt.Sprintf("data.%x", at(times[0]).UnixNano())
	return &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(name)},
		InvolvedObject: corev1.ObjectReference{Kind: claimKind, Namespace: namespace, Name: "data", UID: "1"},
		Reason:         reason, Message: message, Count: int32(len(times)),
		FirstTimestamp: metav1.NewTime(at(times[0]).Truncate(time.Second)), LastTimestamp: metav1.NewTime(at(slices.Max(times)).Truncate(time.Second)),
	}
}

// clusterOf has a driver with no nodes to ask for calls.
func clusterOf(t *testing.T, kube *fake.Clientset) *sandbox.Cluster {
	t.Helper()
	client, err := faulttest.NewClient(fakeapi.Start(t).Config())
	if err != nil {
		t.Fatal(err)
	}
	return &sandbox.Cluster{Kube: kube, Faults: client}
}

func TestWindowsFollowTheStatus(t *testing.T) {
	rule := func(text string, state faults.State, fired int64) faults.RuleStatus {
		return faults.RuleStatus{Rule: text, State: state, Fired: fired}
	}
	parsed, err := faults.ParseStored("io-error")
	if err != nil {
		t.Fatal(err)
	}
	dormant := parsed.Dormant().String()
	b := newBuilder(namespace, at(0))
	b.found(claim(rule("over-long-ago", faults.Done, 1)))
	for second, status := range [][]faults.RuleStatus{
		1: {rule("over-long-ago", faults.Done, 1), rule("read-only", faults.Armed, 0), rule("bad", faults.Refused, 0), rule(dormant, faults.Armed, 0)},
		2: {rule("read-only", faults.Active, 1), rule("power-loss", faults.Done, 1)},
		3: {rule("read-only", faults.AwaitingRemount, 1), rule("power-loss", faults.Done, 1), rule("hang", faults.Armed, 0)},
		4: {},
		5: {rule("read-only", faults.Active, 1)},
	} {
		if status != nil {
			b.changed(claim(status...), at(float64(second)))
		}
	}
	expect(t, b.finish().Faults, window, "pvc/data read-only 1 2 4", "pvc/data power-loss 2 2 2", "pvc/data hang 3 - 4", "pvc/data read-only 5 5 -")
}

func TestReadinessAndRestarts(t *testing.T) {
	leaving := pod("old", corev1.ConditionTrue, 4)
	leaving.DeletionTimestamp = new(metav1.NewTime(at(34)))
	b := newBuilder(namespace, at(0))
	b.found(pod("old", corev1.ConditionTrue, 3))
	b.changed(pod("old", corev1.ConditionTrue, 3), at(1))
	b.changed(pod("old", corev1.ConditionFalse, 3), at(2))
	b.changed(pod("old", corev1.ConditionTrue, 4), at(3))
	b.changed(leaving, at(4))
	b.deleted(leaving, at(5))
	b.changed(pod("new", corev1.ConditionTrue, 0), at(7))
	b.End = at(9)
	tl := b.finish()
	expect(t, tl.Readiness, stretch, "ready 0 2", "not-ready 2 3", "ready 3 4", "terminating 4 5", "ready 7 9")
	expect(t, tl.Restarts, restart, "3 Error, exit code 137")
}

func stretch(r Readiness) string { return string(r.State) + " " + since(r.Start) + " " + since(r.End) }
func restart(r Restart) string   { return since(r.Time) + " " + r.Reason }

func TestOnlyPollsThatWentWellAreLeftOut(t *testing.T) {
	b := newBuilder(namespace, at(1))
	b.volumeOf(claim())
	for _, call := range []faulttest.Call{
		{Start: at(0), RPC: faults.CreateVolume},
		{Start: at(2), RPC: faults.NodeStageVolume},
		{Start: at(3), RPC: faults.NodeGetVolumeStats},
		{Start: at(4), RPC: faults.NodeGetVolumeStats, Code: codes.Internal},
		{Start: at(5), RPC: faults.NodeGetVolumeStats, Rules: []string{"wrong-stats"}},
	} {
		call.Finished, call.VolumeName = true, "pvc-1"
		b.calls([]faulttest.Moment{{Call: &call}, {Event: &faulttest.Event{}}})
	}
	expect(t, b.finish().Calls, func(c Call) string { return c.Target + " " + since(c.Start) }, "pvc/data 2", "pvc/data 4", "pvc/data 5")
}

func TestRecordingOutlivesItsContextAndARefusal(t *testing.T) {
	kube := fake.NewClientset(pod("a", corev1.ConditionTrue, 0), claim(), event("Old", "", 1), event("Again", "", 2))
	kube.PrependReactor("list", "nodes", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource("nodes"), "", errors.New("no"))
	})
	var watches atomic.Int32 // The fake loses what changes between a list and its watch.
	kube.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		defer watches.Add(1)
		w, err := kube.Tracker().Watch(action.GetResource(), action.GetNamespace())
		return true, w, err
	})
	ctx, cancel := context.WithCancel(t.Context())
	r := Record(ctx, clusterOf(t, kube), namespace)
	cancel()
	testenv.Eventually(t, "the watches start", func() bool { return watches.Load() == 3 })

	core, update := kube.CoreV1(), metav1.UpdateOptions{}
	_, podErr := core.Pods(namespace).Update(t.Context(), pod("a", corev1.ConditionFalse, 0), update)
	_, eventErr := core.Events(namespace).Update(t.Context(), event("Again", "", 2, 3, 4), update)
	_, claimErr := core.PersistentVolumeClaims(namespace).Update(t.Context(), claim(faults.RuleStatus{Rule: "hang", State: faults.Armed}), update)
	if err := errors.Join(podErr, eventErr, claimErr); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{nil, nil, errors.New("no row"), errors.New("no row"), nil} {
		r.Checked(time.Now(), err)
	}
	testenv.Eventually(t, "the changes are seen", func() (seen bool) {
		r.update(func(b *builder, _ time.Time) { seen = len(b.Readiness) == 2 && len(b.Events) > 0 && len(b.Faults) > 0 })
		return seen
	})

	tl := r.Stop(ctx)
	r.Step("too late")
	expect(t, tl.Events, func(e Event) string { return fmt.Sprint(e.Object, " ", e.Reason, e.Count) }, "pvc/data Again2")
	expect(t, tl.Checks, func(c Check) string { return fmt.Sprint(c.Runs, c.Passed, c.Output) }, "2 true", "2 falseno row", "1 true")
	expect(t, tl.Missing, func(note string) string { return strings.Split(note, ":")[0] }, "Rules on Nodes are missing", "CSI calls are missing")
	if strings.Contains(tl.Missing[1], context.Canceled.Error()) {
		t.Errorf("the calls were not asked for: %s", tl.Missing[1])
	}
}

// No event says that a rule was removed before it fired.
func TestRebuildShowsOnlyTheRulesThatANodeStillHas(t *testing.T) {
	onNode := func(message string, time float64) *corev1.Event {
		e := event(faults.EventArmed, message, time)
		e.Namespace, e.Source.Component = metav1.NamespaceDefault, faults.DriverName
		e.InvolvedObject = corev1.ObjectReference{Kind: "Node", Name: "node1"}
		return e
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "node1", Annotations: claim(faults.RuleStatus{Rule: "attach-limit max=2", State: faults.Armed}).Annotations,
	}}
	kube := fake.NewClientset(node, onNode("Armed: attach-limit max=9", 1), onNode("Armed: attach-limit max=2", 2))
	tl, err := Rebuild(t.Context(), clusterOf(t, kube), namespace, at(10))
	if err != nil {
		t.Fatal(err)
	}
	expect(t, tl.Faults, window, "node/node1 attach-limit max=2 2 - -")
}

func TestRebuild(t *testing.T) {
	kube := fake.NewClientset(
		pod("a", corev1.ConditionTrue, 2),
		claim(faults.RuleStatus{Rule: "slow-io", State: faults.Active, Fired: 1}),
		event(faults.EventArmed, `Armed: error message="a: b"`, 5.25),
		event(faults.EventFired, `Fired: error message="a: b"`, 6.5),
		event(faults.EventHealed, `Healed: error message="a: b"`, 6.75),
		event(faults.EventFired, "Fired: disk-full", 10, 20),
		event(faults.EventHealed, "Healed: disk-full", 12, 22),
		event(faults.EventArmed, "Armed: hang", 30),
		event(faults.EventFired, "Fired: slow-io", 40),
	)
	tl, err := Rebuild(t.Context(), clusterOf(t, kube), namespace, time.Time{})
	if err != nil || !tl.Start.Equal(at(5.25)) {
		t.Fatalf("got %+v and %v", tl, err)
	}
	expect(t, tl.Faults, window, `pvc/data error message="a: b" 5.25 6.5 6.75`,
		"pvc/data disk-full 10 10 12", "pvc/data disk-full 20 20 22", "pvc/data hang 30 - 30", "pvc/data slow-io 40 40 -")
	expect(t, tl.Readiness, stretch, "unknown 0 30", "ready 30 "+since(tl.End))
	expect(t, tl.Restarts, restart, "25 Error, exit code 137")

	if tl, err = Rebuild(t.Context(), clusterOf(t, kube), namespace, at(35)); err != nil {
		t.Fatal(err)
	}
	expect(t, tl.Faults, window, "pvc/data slow-io 40 40 -")
	expect(t, tl.Restarts, restart)
}
