package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// A controller replaces a deleted pod so quickly that the volume usually stays staged
// and attached. This file has the three ways to hold the new pod back.

const (
	// Finalizer keeps an ended pod's name taken, so that a StatefulSet cannot create the next.
	Finalizer = faults.DriverName + "/restart"
	// ReplicasKey is the annotation in which an owner that is scaled to zero keeps its size.
	ReplicasKey = faults.DriverName + "/replicas"

	// The keys of a strategic merge patch that change one finalizer, and leave the others.
	addFinalizer, removeFinalizer = "finalizers", "$deleteFromPrimitiveList/finalizers"
)

// stop notes each release before the write that it undoes, since a write that times out may yet have happened.
func (s *Stopped) stop(ctx context.Context, pod corev1.Pod) error {
	switch owner := OwnerOf(pod); {
	case owner.Kind == Deployment || owner.Kind == ReplicaSet:
		return s.scaleToZero(ctx, owner)
	case pod.DeletionTimestamp != nil:
		return nil // Someone else wants it gone, and it takes no new finalizer.
	case owner.Kind == Bare:
		s.releases = append(s.releases, func(ctx context.Context) error { return s.createAgain(ctx, pod) })
		return s.delete(ctx, pod)
	}
	s.releaseBy(fmt.Sprintf("the finalizer %s to be removed from pod/%s", Finalizer, pod.Name), func(ctx context.Context) error {
		return patchFinalizers(ctx, s.kube, pod, removeFinalizer)
	})
	if err := patchFinalizers(ctx, s.kube, pod, addFinalizer); err != nil {
		return err
	}
	return s.delete(ctx, pod)
}

// releaseBy has Resume repeat a write while the API server is away.
func (s *Stopped) releaseBy(what string, write func(context.Context) error) {
	s.releases = append(s.releases, func(ctx context.Context) (err error) {
		gaveUp := poll.Until(ctx, what, func() error {
			if err = unlessGone(write(ctx)); apierrors.IsForbidden(err) {
				return nil
			}
			return err
		})
		return cmp.Or(gaveUp, err)
	})
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (s *Stopped) delete(ctx context.Context, pod corev1.Pod) error {
	return s.kube.CoreV1().Pods(s.namespace).Delete(ctx, pod.Name, *metav1.NewPreconditionDeleteOptions(string(pod.UID)))
}

func patchFinalizers(ctx context.Context, kube kubernetes.Interface, pod corev1.Pod, key string) error {
	patch := fmt.Appendf(nil, `{"metadata": {%q: [%q]}}`, key, Finalizer)
	_, err := kube.CoreV1().Pods(pod.Namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return err
}

// scaleToZero is for owners that start a new pod, under a new name, as soon as the old one is deleted.
func (s *Stopped) scaleToZero(ctx context.Context, owner Owner) error {
	getScale := s.kube.AppsV1().Deployments(s.namespace).GetScale
	if owner.Kind == ReplicaSet {
		getScale = s.kube.AppsV1().ReplicaSets(s.namespace).GetScale
	}
	now, err := getScale(ctx, owner.Name, metav1.GetOptions{})
	if err != nil || now.Spec.Replicas == 0 { // as it is from the owner's second pod on
		return err
	}
	s.releaseBy(fmt.Sprintf("%s to be scaled back to %d", owner, now.Spec.Replicas), func(ctx context.Context) error {
		return scale(ctx, s.kube, s.namespace, owner, now.Spec.Replicas, nil)
	})
	return scale(ctx, s.kube, s.namespace, owner, 0, &now.Spec.Replicas)
}

// scale sets the size and, in the same write, notes the one to go back to or removes that note.
func scale(ctx context.Context, kube kubernetes.Interface, namespace string, owner Owner, replicas int32, backTo *int32) (err error) {
	note := "null"
	if backTo != nil {
		note = fmt.Sprintf(`"%d"`, *backTo)
	}
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}, "spec": {"replicas": %d}}`, ReplicasKey, note, replicas)
	if owner.Kind == ReplicaSet {
		_, err = kube.AppsV1().ReplicaSets(namespace).Patch(ctx, owner.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	} else {
		_, err = kube.AppsV1().Deployments(namespace).Patch(ctx, owner.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (s *Stopped) createAgain(ctx context.Context, old corev1.Pod) error {
	if s.abandoned {
		return nil
	}
	client, pod := s.kube.CoreV1().Pods(s.namespace), copyOf(old)
	err := poll.Until(ctx, "pod/"+pod.Name+" to be created again", func() error {
		now, err := client.Get(ctx, pod.Name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
			if s.awaitsVolume(ctx, old) {
				pod.Spec.NodeName = "" // A volume is made only for a pod that goes through the scheduler.
			}
			_, err = client.Create(ctx, pod, metav1.CreateOptions{})
		case err == nil && now.UID == old.UID && now.DeletionTimestamp != nil:
			return errors.New("the old one is still there")
		}
		return unlessGone(err) // With its namespace, the need for the pod has gone too.
	})
	if err != nil {
		manifest, _ := json.Marshal(pod) // a Pod always can be
		return fmt.Errorf("%w\nCreate it yourself from this manifest:\n%s", err, manifest)
	}
	return nil
}

// awaitsVolume reports whether one of a pod's claims has been replaced, or will be with the pod.
func (s *Stopped) awaitsVolume(ctx context.Context, pod corev1.Pod) bool {
	return slices.ContainsFunc(Claims(pod), func(name string) bool {
		claim, err := s.kube.CoreV1().PersistentVolumeClaims(s.namespace).Get(ctx, name, metav1.GetOptions{})
		return err != nil || claim.Spec.VolumeName == "" || metav1.IsControlledBy(claim, &pod)
	})
}

// copyOf returns a pod as it can be created again. It keeps its node.
func copyOf(old corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: old.Namespace, Name: old.Name, Labels: old.Labels, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
		},
		Spec: old.Spec,
	}
	pod.Spec.EphemeralContainers = nil // "kubectl debug" adds them, and a new pod may have none
	return pod
}
