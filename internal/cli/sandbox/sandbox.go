// Package sandbox runs pods and claims in a namespace of their own, and leaves
// nothing behind. Both "faultcsi reproduce" and the end-to-end tests stand on it.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// Cluster is a connection that any number of sandboxes share.
type Cluster struct {
	Config  *rest.Config
	Kube    kubernetes.Interface
	Dynamic dynamic.Interface
	Faults  *faulttest.Client

	mapper meta.RESTMapper
}

// Connect prepares the clients. It does not contact the cluster yet.
func Connect(config *rest.Config) (*Cluster, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // the API server's own flow control is limit enough
	kube, kubeErr := kubernetes.NewForConfig(config)
	dyn, dynErr := dynamic.NewForConfig(config)
	faults, faultsErr := faulttest.NewClient(config)
	if err := errors.Join(kubeErr, dynErr, faultsErr); err != nil {
		return nil, err
	}
	mapper := restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(kube.Discovery()))
	return &Cluster{Config: config, Kube: kube, Dynamic: dyn, Faults: faults, mapper: mapper}, nil
}

// Sandbox is one namespace, and the objects that were created for it.
type Sandbox struct {
	*Cluster
	Namespace string

	mu      sync.Mutex
	created []*unstructured.Unstructured
}

// Open creates a namespace whose name starts with prefix. If it returns a
// sandbox, the caller must close it, even when there is an error too.
func (c *Cluster) Open(ctx context.Context, prefix string) (*Sandbox, error) {
	// A request that is cancelled in flight could create a namespace whose name we never learn.
	createCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	namespace, err := c.Kube.CoreV1().Namespaces().Create(createCtx,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: prefix + "-"}}, metav1.CreateOptions{})
	if err != nil {
		return nil, fmt.Errorf("create a namespace: %w", err)
	}
	s := &Sandbox{Cluster: c, Namespace: namespace.Name}
	return s, poll.Until(ctx, "the namespace's service account", func() error {
		_, err := c.Kube.CoreV1().ServiceAccounts(s.Namespace).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// Close heals and deletes everything in the sandbox, and returns when its
// volumes are gone. Kubernetes removes the empty namespace some seconds later.
func (s *Sandbox) Close(ctx context.Context) error {
	_, healErr := s.Faults.HealAll(ctx, faulttest.Scope{Namespace: s.Namespace})
	errs := []error{healErr, s.Kube.CoreV1().Namespaces().Delete(ctx, s.Namespace, metav1.DeleteOptions{})}

	// The namespace controller would do this too, but only after a pause.
	s.mu.Lock()
	created := slices.Clone(s.created)
	s.mu.Unlock()
	for _, object := range slices.Backward(created) {
		errs = append(errs, s.Delete(ctx, object))
	}
	core := s.Kube.CoreV1()
	errs = append(errs,
		core.Pods(s.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}),
		// Their data is about to go, so a long grace period is cut short. This never lengthens one.
		core.Pods(s.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}, metav1.ListOptions{}),
		s.dropRetained(ctx),
		core.PersistentVolumeClaims(s.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))

	for _, object := range created {
		errs = append(errs, s.WaitGone(ctx, object))
	}
	return errors.Join(append(errs, s.WaitVolumesDeleted(ctx))...)
}

// Create creates an object, in the sandbox's namespace if its kind has one.
// Close deletes it in either case.
func (s *Sandbox) Create(ctx context.Context, object *unstructured.Unstructured) error {
	resource, err := s.resourceFor(object)
	if err != nil {
		return err
	}
	_, err = resource.Create(ctx, object, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) { // then it is someone else's
		s.mu.Lock()
		s.created = append(s.created, object)
		s.mu.Unlock()
	}
	return err
}

// Get returns an object as the cluster has it now.
func (s *Sandbox) Get(ctx context.Context, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	resource, err := s.resourceFor(object)
	if err != nil {
		return nil, err
	}
	return resource.Get(ctx, object.GetName(), metav1.GetOptions{})
}

// Delete asks for an object's deletion, and does not wait for it.
func (s *Sandbox) Delete(ctx context.Context, object *unstructured.Unstructured) error {
	resource, err := s.resourceFor(object)
	if err != nil {
		return err
	}
	if err := resource.Delete(ctx, object.GetName(), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Serves reports whether the cluster knows the object's kind.
func (c *Cluster) Serves(object *unstructured.Unstructured) bool {
	_, err := c.mapping(object)
	return !meta.IsNoMatchError(err)
}

func (c *Cluster) mapping(object *unstructured.Unstructured) (*meta.RESTMapping, error) {
	kind := object.GroupVersionKind()
	return c.mapper.RESTMapping(kind.GroupKind(), kind.Version)
}

func (s *Sandbox) resourceFor(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	mapping, err := s.mapping(object)
	if err != nil {
		return nil, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		return s.Dynamic.Resource(mapping.Resource), nil
	}
	return s.Dynamic.Resource(mapping.Resource).Namespace(s.Namespace), nil
}
