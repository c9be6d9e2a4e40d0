package install

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/faultcsi/faultcsi/internal/names"
)

// These tests are about clusters that no test can run on, and hold the manifests to those clusters' rules.

func workloads(t *testing.T, objects Objects) []corev1.PodSpec {
	return []corev1.PodSpec{
		typed[appsv1.DaemonSet](t, objects, "DaemonSet", names.NodeDaemonSet).Spec.Template.Spec,
		typed[appsv1.Deployment](t, objects, "Deployment", names.Controller).Spec.Template.Spec,
	}
}

func TestEachPriorityClassHasTheQuotaThatGKEWants(t *testing.T) {
	objects := manifests(t, DefaultOptions())
	quota := typed[corev1.ResourceQuota](t, objects, "ResourceQuota", "faultcsi-critical-pods")
	for _, pod := range workloads(t, objects) {
		if !slices.Contains(quota.Spec.ScopeSelector.MatchExpressions[0].Values, pod.PriorityClassName) {
			t.Errorf("the quota does not cover %s", pod.PriorityClassName)
		}
	}
}

func TestEachPodHasTheConstraintsThatOpenShiftWants(t *testing.T) {
	objects := manifests(t, DefaultOptions())
	for _, pod := range workloads(t, objects) {
		name, want := "faultcsi-scc-nonroot", "nonroot-v2"
		if pod.Containers[0].SecurityContext.Privileged != nil {
			name, want = "faultcsi-scc-privileged", "privileged"
		}
		binding := typed[rbacv1.RoleBinding](t, objects, "RoleBinding", name)
		bound := slices.ContainsFunc(binding.Subjects, func(s rbacv1.Subject) bool { return s.Name == pod.ServiceAccountName })
		if !bound || typed[rbacv1.Role](t, objects, "Role", binding.RoleRef.Name).Rules[0].ResourceNames[0] != want {
			t.Errorf("%s may not use %s", pod.ServiceAccountName, want)
		}
	}
}

func TestNodesThatAreDownAreNotWaitedFor(t *testing.T) {
	pod := func(node, generation string, ready corev1.ConditionStatus) corev1.Pod {
		return corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: names.NodeDaemonSet + "-" + node, Labels: map[string]string{"pod-template-generation": generation}},
			Spec:       corev1.PodSpec{NodeName: node},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}},
		}
	}
	nodes := &appsv1.DaemonSet{Status: appsv1.DaemonSetStatus{DesiredNumberScheduled: 2}}
	nodes.Annotations = map[string]string{appsv1.DeprecatedTemplateGeneration: "2"}
	for _, c := range []struct {
		pods []corev1.Pod
		down sets.Set[string]
		want string
	}{
		{[]corev1.Pod{pod("a", "2", "True"), pod("b", "2", "False")}, nil, "1 of 2"},
		{[]corev1.Pod{pod("a", "2", "True"), pod("b", "1", "False")}, sets.New("b"), ""},
		{[]corev1.Pod{pod("a", "1", "True"), pod("b", "2", "True")}, sets.New("b"), "0 of 1"},
		{[]corev1.Pod{pod("a", "2", "True"), pod("b", "2", "True")}, sets.New("a", "b"), "no Linux node that is Ready"},
	} {
		if got := nodePodsObstacle(nodes, c.pods, c.down).cause; !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}
