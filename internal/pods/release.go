package pods

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Release does what Resume would have done for a process that was killed, in one namespace
// or with "" in all. It says what it did, and passes over the kinds that it may not list.
func Release(ctx context.Context, kube kubernetes.Interface, namespace string) (done []string, _ error) {
	var errs []error
	note := func(what string, err error) {
		if errs = append(errs, err); err == nil {
			done = append(done, what)
		}
	}
	scaleBack := func(kind string, meta metav1.ObjectMeta) {
		if replicas, err := strconv.ParseInt(meta.Annotations[ReplicasKey], 10, 32); err == nil {
			owner := Owner{kind, meta.Name}
			note(fmt.Sprintf("%s in %s is scaled back to %d", owner, meta.Namespace, replicas), scale(ctx, kube, meta.Namespace, owner, int32(replicas), nil))
		}
	}
	pods, podsErr := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
	deployments, deploymentsErr := kube.AppsV1().Deployments(namespace).List(ctx, metav1.ListOptions{})
	sets, setsErr := kube.AppsV1().ReplicaSets(namespace).List(ctx, metav1.ListOptions{})
	errs = slices.DeleteFunc([]error{podsErr, deploymentsErr, setsErr}, apierrors.IsForbidden)
	for _, pod := range pods.Items {
		if slices.Contains(pod.Finalizers, Finalizer) {
			note(fmt.Sprintf("pod/%s in %s is no longer held", pod.Name, pod.Namespace), patchFinalizers(ctx, kube, pod, removeFinalizer))
		}
	}
	for _, deployment := range deployments.Items {
		scaleBack(Deployment, deployment.ObjectMeta)
	}
	for _, set := range sets.Items {
		if metav1.GetControllerOf(&set) == nil { // A Deployment copies its annotations to its own.
			scaleBack(ReplicaSet, set.ObjectMeta)
		}
	}
	return done, errors.Join(errs...)
}
