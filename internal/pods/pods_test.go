package pods

import (
	"context"
	"errors"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	kubetesting "k8s.io/client-go/testing"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestGapFor(t *testing.T) {
	for text, want := range map[string]Gap{
		"disk-full": NoGap, "io-error": NoGap, "error rpc=CreateSnapshot": NoGap, "not-mounted": Unmounted, "hang rpc=NodePublishVolume": Unmounted,
		"bad-superblock": Detached, "leaked-mount": Detached, "error rpc=NodePublishVolume,NodeStageVolume": Detached,
	} {
		rules, err := faults.Parse(text)
		if err != nil || GapFor(rules[0]) != want {
			t.Errorf("%s: got %v and %v, want the gap %d", text, rules, err, want)
		}
	}
}

func podOf(name, kind string) corev1.Pod {
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name), Finalizers: []string{"someone/else"}}}
	if kind != Bare {
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: kind, Name: "owner", Controller: new(true)}}
	}
	return pod
}

func refuse(kube *fake.Clientset, verb string) {
	kube.PrependReactor(verb, "pods", func(kubetesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource("pods"), "", errors.New("no"))
	})
}

func TestNoPodIsDeletedIfOneMightNotComeBack(t *testing.T) {
	for kind, want := range map[string]string{Job: "belongs to job/owner", Bare: "could not be created again"} {
		first, second := podOf("first", StatefulSet), podOf("second", kind)
		kube := fake.NewClientset(&first, &second)
		refuse(kube, "create")
		if _, err := Stop(t.Context(), kube, []corev1.Pod{first, second}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", kind, err, want)
		}
		if left, _ := kube.CoreV1().Pods("ns").List(t.Context(), metav1.ListOptions{}); len(left.Items) != 2 {
			t.Errorf("%s: only %d pods are left", kind, len(left.Items))
		}
	}
}

func TestAStopThatFailsTakesOnlyItsOwnFinalizerOff(t *testing.T) {
	pod := podOf("db-0", StatefulSet)
	kube := fake.NewClientset(&pod)
	refuse(kube, "delete")
	if _, err := Stop(t.Context(), kube, []corev1.Pod{pod}); !apierrors.IsForbidden(err) {
		t.Errorf("got %v", err)
	}
	if now, _ := kube.CoreV1().Pods("ns").Get(t.Context(), pod.Name, metav1.GetOptions{}); strings.Join(now.Finalizers, ",") != "someone/else" {
		t.Errorf("the pod has the finalizers %q", now.Finalizers)
	}
}

func TestABarePodIsCreatedAgainAfterAnInterruption(t *testing.T) {
	pod := podOf("app", Bare)
	pod.Labels, pod.Spec.NodeName, pod.Spec.EphemeralContainers = map[string]string{"app": "shop"}, "node2", []corev1.EphemeralContainer{{}}
	kube := fake.NewClientset(&pod)
	ctx, interrupt := context.WithCancel(t.Context())
	stopped, err := Stop(ctx, kube, []corev1.Pod{pod})
	interrupt()
	if err != nil {
		t.Fatal(err)
	}
	if err := stopped.Resume(ctx); err != nil {
		t.Fatal(err)
	}
	now, err := kube.CoreV1().Pods("ns").Get(t.Context(), pod.Name, metav1.GetOptions{})
	if err != nil || now.UID == pod.UID || now.Labels["app"] != "shop" || now.Spec.NodeName != "node2" || len(now.Spec.EphemeralContainers) > 0 {
		t.Errorf("got %+v and %v", now, err)
	}
}

func TestReleaseUndoesAStopThatWasNeverResumed(t *testing.T) {
	held, scaled := podOf("db-0", StatefulSet), podOf("web", ReplicaSet)
	scaled.OwnerReferences[0].Name, scaled.Labels = "web-5d9", map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "5d9"}
	kube := fake.NewClientset(&held, &scaled, &appsv1.Deployment{ObjectMeta: scaled.ObjectMeta})
	kube.PrependReactor("delete", "pods", func(kubetesting.Action) (bool, runtime.Object, error) { return true, nil, nil }) // as a finalizer has it
	kube.PrependReactor("get", "deployments", func(action kubetesting.Action) (bool, runtime.Object, error) {
		return action.GetSubresource() == "scale", &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: 3}}, nil
	})
	if _, err := Stop(t.Context(), kube, []corev1.Pod{held, scaled}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []int{2, 0} {
		if done, err := Release(t.Context(), kube, ""); err != nil || len(done) != want {
			t.Fatalf("it did %q, with the error %v", done, err)
		}
	}
	pod, _ := kube.CoreV1().Pods("ns").Get(t.Context(), held.Name, metav1.GetOptions{})
	web, _ := kube.AppsV1().Deployments("ns").Get(t.Context(), scaled.Name, metav1.GetOptions{})
	if len(pod.Finalizers) != 1 || *web.Spec.Replicas != 3 {
		t.Errorf("the pod has the finalizers %q, and the Deployment %d replicas", pod.Finalizers, *web.Spec.Replicas)
	}
}
