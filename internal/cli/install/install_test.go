package install

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
)

func indexOf(objects []*unstructured.Unstructured, kind string) int {
	return slices.IndexFunc(objects, func(object *unstructured.Unstructured) bool { return object.GetKind() == kind })
}

func TestOptionsReachTheWorkloadsAsTyped(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		options := Options{
			Image:      rapid.StringMatching(`[a-z]{1,8}(:5000)?/[a-z]{1,8}(:[0-9.]{1,4}|@sha256:[0-9a-f]{8})`).Draw(t, "image"),
			KubeletDir: rapid.StringMatching(`/[a-zé "'#,{}\\%&*]{1,12}/k`).Draw(t, "dir"),
		}
		objects, err := driverObjects(options, false)
		if err != nil {
			t.Fatal(err)
		}
		var nodes appsv1.DaemonSet
		var controller appsv1.Deployment
		for kind, into := range map[string]any{"DaemonSet": &nodes, "Deployment": &controller} {
			if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(objects[indexOf(objects, kind)].Object, into, true); err != nil {
				t.Fatal(err)
			}
		}
		pod := nodes.Spec.Template.Spec
		driver, router := pod.Containers[0], controller.Spec.Template.Spec.Containers[0]
		got := []string{driver.Image, pod.Containers[1].Image, router.Image, driver.Env[0].Value, driver.VolumeMounts[0].MountPath, pod.Volumes[0].HostPath.Path}
		want := []string{options.Image, options.Image, options.Image, options.KubeletDir, options.KubeletDir, options.KubeletDir}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestWorkloadsComeAfterAllThatTheyNeed(t *testing.T) {
	objects, err := driverObjects(DefaultOptions(), true)
	if err != nil {
		t.Fatal(err)
	}
	if indexOf(objects, "Namespace") != 0 || min(indexOf(objects, "Deployment"), indexOf(objects, "DaemonSet")) != len(objects)-2 {
		t.Error("the namespace must come first, and the two workloads last")
	}
}

func TestOptionsAreCleanedOrRefused(t *testing.T) {
	got, err := Options{Image: " a/b:1 ", KubeletDir: "/var/lib//k0s/kubelet/\n"}.cleaned()
	if want := (Options{Image: "a/b:1", KubeletDir: "/var/lib/k0s/kubelet"}); err != nil || got != want {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	for _, bad := range []Options{{"", "/k"}, {"i", ""}, {"i", "var/lib/kubelet"}, {"i", "/"}, {"i", "/$(NODE_NAME)"}} {
		if _, err := bad.cleaned(); err == nil {
			t.Errorf("%+v was accepted", bad)
		}
	}
}

func TestDiagnosis(t *testing.T) {
	waitingFor := func(reason, message string) corev1.ContainerState {
		return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: message}}
	}
	exited := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "open /dev/loop-control: no such device"}}
	for _, test := range []struct {
		container corev1.ContainerStatus
		cause     string
		final     bool
	}{
		{corev1.ContainerStatus{State: waitingFor("ContainerCreating", "")}, "", false},
		{corev1.ContainerStatus{Image: "localhost/faultcsi:dev", State: waitingFor("ErrImagePull", "")}, "does not have the image", true},
		{corev1.ContainerStatus{Image: "example.com/a", State: waitingFor("ImagePullBackOff", "")}, "cannot pull", false},
		{corev1.ContainerStatus{State: waitingFor("CreateContainerError", "but it is not a shared mount")}, "make-rshared", true},
		{corev1.ContainerStatus{Name: "driver", RestartCount: 1, State: waitingFor("CrashLoopBackOff", ""), LastTerminationState: exited}, "loop-control", true},
		{corev1.ContainerStatus{Name: "attacher", RestartCount: 1, State: exited}, "exited", false},
		{corev1.ContainerStatus{Name: "driver", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}, LastTerminationState: exited}, "", false},
	} {
		got := diagnose("node1", test.container)
		if !strings.Contains(got.cause, test.cause) || (got.cause == "") != (test.cause == "") || got.final != test.final {
			t.Errorf("got %+v, want a cause with %q, final %v", got, test.cause, test.final)
		}
	}
}
