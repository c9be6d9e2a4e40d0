package scenario

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/faultcsi/faultcsi/internal/pods"
)

// podWatch is the application that a namespace's pods make up. One goroutine may use it.
type podWatch struct {
	kube      kubernetes.Interface
	namespace string
	// claims, unless nil, narrows the application to the pods that use one of them.
	claims []string

	stop    func()
	store   cache.Store
	changes chan struct{}
	// known pods were part of the application in health, and stay so if they end.
	known []types.UID
}

// watchPods follows the pods until stop is called, whatever becomes of ctx, since cleaning up needs them too.
func watchPods(ctx context.Context, kube kubernetes.Interface, namespace string, claims []string) (*podWatch, error) {
	// An informer would try a forbidden request for ever, and only log why.
	if _, err := kube.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
		return nil, err
	}
	informer := coreinformers.NewPodInformer(kube, namespace, 0, nil)
	w := &podWatch{kube: kube, namespace: namespace, claims: claims, store: informer.GetStore(), changes: make(chan struct{}, 1)}
	signal := func(any) {
		select {
		case w.changes <- struct{}{}:
		default:
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: signal, UpdateFunc: func(_, pod any) { signal(pod) }, DeleteFunc: signal})
	if err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(context.WithoutCancel(ctx))
	w.stop = stop
	go informer.RunWithContext(logr.NewContext(watching, logr.Discard())) // Its log would tear the progress lines.
	select {
	case <-informer.HasSyncedChecker().Done():
		return w, nil
	case <-ctx.Done():
		stop()
		return nil, context.Cause(ctx)
	}
}

func (w *podWatch) changed() <-chan struct{} { return w.changes }

func (w *podWatch) pods() (set podSet) {
	for _, object := range w.store.List() {
		if pod := object.(*corev1.Pod); w.includes(*pod) {
			set = append(set, pod)
		}
	}
	slices.SortFunc(set, func(a, b *corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	return set
}

func (w *podWatch) includes(pod corev1.Pod) bool {
	switch owner := pods.OwnerOf(pod); {
	case owner.Kind == pods.Job:
		return false
	case pods.Finished(pod):
		return owner.Kind == pods.Bare && slices.Contains(w.known, pod.UID)
	}
	return w.claims == nil || usesAny(pod, w.claims)
}

func usesAny(pod corev1.Pod, claims []string) bool {
	return slices.ContainsFunc(claims, func(claim string) bool { return pods.Uses(pod, claim) })
}

// remember takes the pods that there are now as the application's own.
func (w *podWatch) remember() {
	for _, pod := range w.pods() {
		w.known = append(w.known, pod.UID)
	}
}

// missing keeps the first of a StatefulSet's pods from passing for all of them.
func (w *podWatch) missing(ctx context.Context) error {
	if w.claims != nil {
		return nil
	}
	sets, err := w.kube.AppsV1().StatefulSets(w.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	deployments, err := w.kube.AppsV1().Deployments(w.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	lacking := map[pods.Owner]int32{}
	for _, set := range sets.Items {
		lacking[pods.Owner{Kind: pods.StatefulSet, Name: set.Name}] = ptr.Deref(set.Spec.Replicas, 1)
	}
	for _, deployment := range deployments.Items {
		lacking[pods.Owner{Kind: pods.Deployment, Name: deployment.Name}] = ptr.Deref(deployment.Spec.Replicas, 1)
	}
	for _, pod := range w.pods() {
		lacking[pods.OwnerOf(*pod)]--
	}
	for owner, n := range lacking {
		if n > 0 {
			return fmt.Errorf("%s lacks %d of its pods", owner, n)
		}
	}
	return nil
}
