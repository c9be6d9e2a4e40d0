package faulttest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// world is a bound claim with any rules, or none, at each of the four sources.
type world struct {
	*subject
	all classes
}

func drawWorld(t *rapid.T) world {
	annotations := func(label string) map[string]string {
		text := rapid.SampledFrom([]string{"unset", "none", "", "disk-full # why", "empty-error", "disk-full; leaked-mount"}).Draw(t, label)
		if text == "unset" {
			return map[string]string{}
		}
		return map[string]string{faults.RulesKey: text}
	}
	w := world{subject: &subject{
		volume:    &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "pv", Annotations: annotations("volume")}},
		claim:     &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "data", Annotations: annotations("claim")}},
		namespace: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "ns", Annotations: annotations("namespace")}},
	}}
	w.volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: faults.DriverName}
	w.claim.Spec.StorageClassName = new("class")
	w.all.storage = map[string]storagev1.StorageClass{"class": {Provisioner: faults.DriverName, Parameters: annotations("parameters")}}
	return w
}

// inForce is the model: the first source that is set wins.
func (w world) inForce(t *rapid.T) []string {
	for _, source := range []map[string]string{w.volume.Annotations, w.claim.Annotations, w.namespace.Annotations, w.all.storage["class"].Parameters} {
		if text, set := source[faults.RulesKey]; set {
			rules, err := faults.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			return strings.Fields(strings.TrimPrefix(faults.Format(rules), faults.None))
		}
	}
	return nil
}

func applyAll(t *rapid.T, edits []edit, err error) {
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range edits {
		if e.Kind == faults.FromNamespace {
			t.Fatal("a claim's edit reached the namespace, and so other claims")
		}
		for key, value := range e.annotations {
			if delete(e.meta.Annotations, key); value != nil {
				e.meta.Annotations[key] = *value
			}
		}
	}
}

func TestInjectAddsToWhateverIsInForce(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		name := rapid.SampledFrom([]string{"disk-full", "stuck-detach"}).Draw(t, "fault")
		target := rapid.SampledFrom([]Target{Claim("ns", "data"), Volume("pv")}).Draw(t, "target")
		want := w.inForce(t)
		if !slices.Contains(want, name) {
			want = append(want, name)
		}
		rules, _ := faults.Parse(name)
		edits, _, err := w.all.planAddition(w.subject, target, rules)
		applyAll(t, edits, err)
		if got := w.inForce(t); !slices.Equal(got, want) {
			t.Fatalf("in force: %q, want %q", got, want)
		}
	})
}

func TestHealRemovesOnlyWhatItNamesAndUncoversNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		names := rapid.SampledFrom([][]string{nil, {"disk-full"}, {"empty-error", "leaked-mount"}}).Draw(t, "faults")
		before := w.inForce(t)
		which, _ := named(names...)
		for _, kind := range []faults.Source{faults.FromClaim, faults.FromVolume} {
			edits, err := w.all.planRemoval(w.subject, w.index(kind), which)
			applyAll(t, edits, err)
			if now := w.inForce(t); slices.ContainsFunc(now, func(rule string) bool { return !slices.Contains(before, rule) }) {
				t.Fatalf("healing the %s uncovered %q", kind, now)
			}
		}
		want := slices.DeleteFunc(before, func(rule string) bool { return names == nil || slices.Contains(names, rule) })
		if got := w.inForce(t); !slices.Equal(got, want) {
			t.Fatalf("in force: %q, want %q", got, want)
		}
	})
}

func TestHealingWhatWasInjectedLeavesNoCopyOfInheritedRules(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		w := drawWorld(t)
		clear(w.volume.Annotations)
		clear(w.claim.Annotations)
		rules, _ := faults.Parse("stuck-detach")
		edits, _, err := w.all.planAddition(w.subject, Claim("ns", "data"), rules)
		applyAll(t, edits, err)
		edits, err = w.all.planRemoval(w.subject, w.index(faults.FromClaim), among(rules))
		if applyAll(t, edits, err); len(w.claim.Annotations) > 0 {
			t.Fatalf("the claim keeps %q", w.claim.Annotations)
		}
	})
}

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]Target{
		"data": Claim("ns", "data"), "PersistentVolumeClaim/data": Claim("ns", "data"), "pv/x": Volume("x"),
		"ns/x": Namespace("x"), "nodes/x": Node("x"), "": {}, "pv/": {}, "shop/data": {}, "pvc/a/b": {},
	} {
		if got, err := ParseTarget("ns", text); got != want || (err == nil) != (want != Target{}) {
			t.Errorf("%q: got %+v and %v, want %+v", text, got, err, want)
		}
	}
}

func TestARetrysGapIsTheBackoffWhateverComesBetween(t *testing.T) {
	start := time.Now()
	call := func(rpc faults.RPC, second int, code codes.Code) Call {
		return Call{RPC: rpc, Start: start.Add(time.Duration(second) * time.Second), Duration: time.Second, Code: code, Finished: true}
	}
	moments := timeline([]Call{
		call("NodeUnpublishVolume", 0, codes.Internal), call("NodeGetVolumeStats", 3, codes.OK), call("NodeUnpublishVolume", 9, codes.OK),
	}, nil)
	if stats, retry := moments[1], moments[2]; stats.Retry || stats.Gap != 2*time.Second || !retry.Retry || retry.Gap != 8*time.Second {
		t.Errorf("got %+v", moments)
	}
}
