//go:build e2e

package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

type (
	claimOption func(*corev1.PersistentVolumeClaim)
	podOption   func(*corev1.Pod)
)

func withRules(rules string) claimOption {
	return func(c *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, faults.RulesKey, rules)
	}
}

func withClass(name string) claimOption {
	return func(c *corev1.PersistentVolumeClaim) { c.Spec.StorageClassName = &name }
}

func withSize(size string) claimOption {
	return func(c *corev1.PersistentVolumeClaim) {
		c.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
}

func asXFS(c *corev1.PersistentVolumeClaim) {
	withClass("faultcsi-xfs")(c)
	withSize("512Mi")(c)
}

func asBlock(c *corev1.PersistentVolumeClaim) { c.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }

// onNode goes through the scheduler, without which no volume would be provisioned.
func onNode(name string) podOption {
	return func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{corev1.LabelHostname: name} }
}

// withDevice gives the pod its block volume as /dev/data.
func withDevice(p *corev1.Pod) {
	p.Spec.Containers[0].VolumeMounts = nil
	p.Spec.Containers[0].VolumeDevices = []corev1.VolumeDevice{{Name: "data", DevicePath: "/dev/data"}}
}

// claim creates a claim for 64 MiB of the class faultcsi.
func (s *scene) claim(name string, options ...claimOption) {
	s.t.Helper()
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PersistentVolumeClaimSpec{AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}},
	}
	for _, option := range append([]claimOption{withClass("faultcsi"), withSize("64Mi")}, options...) {
		option(claim)
	}
	s.create(claim)
}

// pod creates an idle busybox pod with the claim at /data. It does not wait.
func (s *scene) pod(name, claim string, options ...podOption) {
	s.t.Helper()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			TerminationGracePeriodSeconds: new(int64(0)),
			Containers: []corev1.Container{{
				Name: "app", Image: "busybox:stable", Command: []string{"sleep", "infinity"},
				VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
			}},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
				PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
			}}},
		},
	}
	for _, option := range options {
		option(pod)
	}
	s.create(pod)
}

// deletePod deletes a pod and waits until it has gone.
func (s *scene) deletePod(name string) {
	s.t.Helper()
	pod := s.untyped(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}})
	s.must(s.Delete(s.ctx(), pod))
	s.must(s.WaitGone(s.ctx(), pod))
}

// create creates an object of a built-in kind. It is deleted with the scene,
// even if it has no namespace.
func (s *scene) create(object runtime.Object) {
	s.t.Helper()
	s.must(s.Create(s.ctx(), s.untyped(object)))
}

// apply is create for one object of any kind, in YAML.
func (s *scene) apply(manifest string) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	s.must(yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest)).Decode(object))
	s.must(s.Create(s.ctx(), object))
}

func (s *scene) untyped(object runtime.Object) *unstructured.Unstructured {
	s.t.Helper()
	untyped := &unstructured.Unstructured{}
	s.must(scheme.Scheme.Convert(object, untyped, nil))
	return untyped
}

// class creates a StorageClass of the driver with further fields, named after the namespace. It binds at
// once unless they say otherwise. It returns the option that selects it.
func (s *scene) class(fields string) claimOption {
	s.t.Helper()
	s.apply(fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: faultcsi.io, %s}", s.Namespace, fields))
	return withClass(s.Namespace)
}
