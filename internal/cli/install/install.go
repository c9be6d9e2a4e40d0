package install

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/faultcsi/faultcsi/internal/names"
)

const pollInterval = 500 * time.Millisecond

// Installer works on one cluster.
type Installer struct {
	config   *rest.Config
	kube     kubernetes.Interface
	dynamic  dynamic.Interface
	mapper   meta.RESTMapper
	progress io.Writer
}

// New connects to a cluster. Progress is written a line at a time.
func New(config *rest.Config, progress io.Writer) (*Installer, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.Burst = 100, 100
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	groups, err := restmapper.GetAPIGroupResources(kube.Discovery())
	if err != nil {
		return nil, fmt.Errorf("reach the cluster: %w", err)
	}
	return &Installer{config: config, kube: kube, dynamic: client, mapper: restmapper.NewDiscoveryRESTMapper(groups), progress: progress}, nil
}

// Install creates or updates the driver, and waits until it is ready or ctx ends.
func (i *Installer) Install(ctx context.Context, options Options) error {
	options, err := options.cleaned()
	if err != nil {
		return err
	}
	objects, err := i.objects(options)
	if err != nil {
		return err
	}
	if ns, err := i.kube.CoreV1().Namespaces().Get(ctx, names.Namespace, metav1.GetOptions{}); err == nil && ns.Status.Phase == corev1.NamespaceTerminating {
		return fmt.Errorf("namespace %s is still being deleted: install again when it has gone", names.Namespace)
	}
	stuck, err := i.stuckPods(ctx)
	if err != nil {
		return err
	}
	for _, object := range objects {
		client, err := i.clientFor(object)
		if err == nil {
			_, err = client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: "faultcsi", Force: true})
		}
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	i.say("Applied %d objects, with the image %s.", len(objects), options.Image)
	// Pods left stuck by an earlier attempt would sit out kubelet's backoff, and report causes that have been mended.
	for _, pod := range stuck {
		if err := ignoreNotFound(i.kube.CoreV1().Pods(names.Namespace).Delete(ctx, pod, metav1.DeleteOptions{})); err != nil {
			return err
		}
	}
	if err := i.waitUntilReady(ctx, options); err != nil {
		return err
	}
	i.say("faultcsi is ready.")
	if !hasKind(objects, "VolumeSnapshotClass") {
		i.say("The cluster has no snapshot CRDs. For snapshots, add them and a snapshot-controller, then install again.")
	}
	return nil
}

// objects returns the driver's objects, and the snapshot classes that this cluster has the CRDs for.
func (i *Installer) objects(options Options) ([]*unstructured.Unstructured, error) {
	classes, err := render(snapshotsDir)
	if err != nil {
		return nil, err
	}
	classes = slices.DeleteFunc(classes, func(class *unstructured.Unstructured) bool {
		_, err := i.clientFor(class)
		return meta.IsNoMatchError(err)
	})
	objects, err := driverObjects(options, hasKind(classes, "VolumeGroupSnapshotClass"))
	return append(objects, classes...), err
}

func (i *Installer) clientFor(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	mapping, err := i.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	return i.dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()), nil
}

func (i *Installer) say(format string, args ...any) {
	_, _ = fmt.Fprintf(i.progress, format+"\n", args...)
}

func hasKind(objects []*unstructured.Unstructured, kind string) bool {
	return slices.ContainsFunc(objects, func(object *unstructured.Unstructured) bool { return object.GetKind() == kind })
}
