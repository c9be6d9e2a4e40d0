package pods

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// A controller replaces a deleted pod so quickly that the volume usually stays staged
// and attached. This file has the three ways to hold the new pod back.

// Finalizer keeps an ended pod's name taken, so that a StatefulSet cannot create the next.
const Finalizer = faults.DriverName + "/restart"

func (s *Stopped) stop(ctx context.Context, pod corev1.Pod) error {
	switch owner := OwnerOf(pod); {
	case owner.Kind == Deployment:
		return s.scaleToZero(ctx, owner, s.kube.AppsV1().Deployments(s.namespace))
	case owner.Kind == ReplicaSet:
		return s.scaleToZero(ctx, owner, s.kube.AppsV1().ReplicaSets(s.namespace))
	case pod.DeletionTimestamp != nil:
		return nil // Someone else wants it gone, and it takes no new finalizer.
	case owner.Kind == Bare:
		if err := s.delete(ctx, pod); err != nil {
			return err
		}
		s.releases = append(s.releases, func(ctx context.Context) error { return s.createAgain(ctx, pod) })
		return nil
	}
	if err := s.patchFinalizers(ctx, pod, "finalizers"); err != nil {
		return err
	}
	s.releases = append(s.releases, func(ctx context.Context) error {
		return poll.Until(ctx, fmt.Sprintf("the finalizer %s to be removed from pod/%s", Finalizer, pod.Name), func() error {
			return unlessGone(s.patchFinalizers(ctx, pod, "$deleteFromPrimitiveList/finalizers"))
		})
	})
	return s.delete(ctx, pod)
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

// patchFinalizers adds or removes ours, by the key that it is given, and leaves the others.
func (s *Stopped) patchFinalizers(ctx context.Context, pod corev1.Pod, key string) error {
	patch := fmt.Appendf(nil, `{"metadata": {%q: [%q]}}`, key, Finalizer)
	_, err := s.kube.CoreV1().Pods(s.namespace).Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
	return err
}

// scaler is a client of Deployments or of ReplicaSets.
type scaler interface {
	GetScale(context.Context, string, metav1.GetOptions) (*autoscalingv1.Scale, error)
	UpdateScale(context.Context, string, *autoscalingv1.Scale, metav1.UpdateOptions) (*autoscalingv1.Scale, error)
}

// scaleToZero is for owners that start a new pod, under a new name, as soon as the old one is deleted.
func (s *Stopped) scaleToZero(ctx context.Context, owner Owner, client scaler) error {
	scale, err := client.GetScale(ctx, owner.Name, metav1.GetOptions{})
	if err != nil || scale.Spec.Replicas == 0 { // as it is from the owner's second pod on
		return err
	}
	scaleTo := func(ctx context.Context, replicas int32) error {
		_, err := client.UpdateScale(ctx, owner.Name, &autoscalingv1.Scale{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: owner.Name}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas},
		}, metav1.UpdateOptions{})
		return err
	}
	if err := scaleTo(ctx, 0); err != nil {
		return err
	}
	s.releases = append(s.releases, func(ctx context.Context) error {
		return poll.Until(ctx, fmt.Sprintf("%s to be scaled back to %d", owner, scale.Spec.Replicas), func() error {
			return unlessGone(scaleTo(ctx, scale.Spec.Replicas))
		})
	})
	return nil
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
		case err == nil && now.UID == old.UID:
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
