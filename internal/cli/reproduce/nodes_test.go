package reproduce

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestATaintedNodeIsNoSecondNode(t *testing.T) {
	for effect, unsuitable := range map[corev1.TaintEffect]bool{corev1.TaintEffectNoSchedule: true, corev1.TaintEffectPreferNoSchedule: false} {
		other := metav1.ObjectMeta{Name: "control-plane"}
		api := fake.NewClientset(
			&corev1.Node{ObjectMeta: other, Spec: corev1.NodeSpec{Taints: []corev1.Taint{{Key: "role", Effect: effect}}}},
			&storagev1.CSINode{ObjectMeta: other, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: faults.DriverName}}}},
		)
		player := &Player{box: &sandbox.Sandbox{Cluster: &sandbox.Cluster{Kube: api}}, node: "worker"}
		err := player.needsSecondNode(t.Context(), Step{})
		if _, got := errors.AsType[*UnsuitableError](err); got != unsuitable {
			t.Errorf("with %s: got %v", effect, err)
		}
	}
}
