package scenario

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestATaintedNodeIsNoSecondNode(t *testing.T) {
	for effect, unsuitable := range map[corev1.TaintEffect]bool{corev1.TaintEffectNoSchedule: true, corev1.TaintEffectPreferNoSchedule: false} {
		other := metav1.ObjectMeta{Name: "control-plane"}
		api := fake.NewClientset(
			&corev1.Node{ObjectMeta: other, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "role", Effect: effect}}}},
			&storagev1.CSINode{ObjectMeta: other, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: faults.DriverName}}}},
		)
		err := checkSecondNode(t.Context(), api, "worker")
		if _, got := errors.AsType[*UnsuitableError](err); got != unsuitable {
			t.Errorf("with %s: got %v", effect, err)
		}
	}
}

func TestShows(t *testing.T) {
	for symptom, want := range map[string]bool{"b c": true, "a…d": true, "d…a": false, "c…c": false, "x": false} {
		if Shows("a b c d", symptom) != want {
			t.Errorf("Shows(%q) is not %t", symptom, want)
		}
	}
}
