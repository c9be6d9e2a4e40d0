package install

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/faultcsi/faultcsi/internal/names"
)

const (
	pollInterval = 500 * time.Millisecond
	fieldManager = "faultcsi"
)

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
	i := &Installer{config: rest.CopyConfig(config), progress: progress}
	i.config.QPS, i.config.Burst = 100, 100
	var err error
	if i.kube, err = kubernetes.NewForConfig(i.config); err != nil {
		return nil, err
	}
	if i.dynamic, err = dynamic.NewForConfig(i.config); err != nil {
		return nil, err
	}
	return i, i.discover()
}

// discover learns which kinds of object the cluster serves.
func (i *Installer) discover() error {
	groups, err := restmapper.GetAPIGroupResources(i.kube.Discovery())
	if err != nil {
		return fmt.Errorf("reach the cluster: %w", err)
	}
	i.mapper = restmapper.NewDiscoveryRESTMapper(groups)
	return nil
}

// Install creates or updates the driver, and waits until it is ready or ctx ends.
func (i *Installer) Install(ctx context.Context, plan *Plan) error {
	if err := i.addCRDs(ctx, plan.crds); err != nil {
		return err
	}
	objects, err := Manifests(plan.options, i.serves)
	if err != nil {
		return err
	}
	stuck, err := i.stuckPods(ctx)
	if err != nil {
		return err
	}
	if err := i.apply(ctx, objects.withoutClasses()); err != nil {
		return err
	}
	i.sayf("Applied the manifests, with the image %s.", plan.options.Image)
	// Pods left stuck by an earlier attempt would sit out kubelet's backoff, and report causes that have been mended.
	for _, pod := range stuck {
		if err := ignoreNotFound(i.kube.CoreV1().Pods(names.Namespace).Delete(ctx, pod, metav1.DeleteOptions{})); err != nil {
			return err
		}
	}
	if err := i.waitUntilReady(ctx, plan.options); err != nil {
		return err
	}
	// Only now, so that an installation that fails leaves the cluster's own classes working.
	if err := i.applyClasses(ctx, objects, plan.options); err != nil {
		return err
	}
	i.reportDifferences(ctx, plan.options.DataDir)
	i.reportMissingAPIs(objects)
	i.sayf("faultcsi is ready.")
	return nil
}

func (objects Objects) withoutClasses() Objects {
	return slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool { return o.GetKind() == storageClassKind })
}

func (i *Installer) apply(ctx context.Context, objects Objects) error {
	for _, object := range objects {
		client, err := i.clientFor(object)
		if err == nil {
			_, err = client.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		}
		if err != nil {
			return fmt.Errorf("apply %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

func (i *Installer) applyClasses(ctx context.Context, objects Objects, options Options) error {
	changes, err := i.planClasses(ctx, objects, options)
	if err != nil {
		return err
	}
	for _, change := range changes {
		if err := i.applyClass(ctx, change); err != nil {
			return fmt.Errorf("apply the class %s: %w", change.wanted.Name, err)
		}
	}
	if !options.DefaultClass {
		return nil
	}
	return i.leaveOneDefault(ctx, options.defaultClass())
}

func (i *Installer) reportMissingAPIs(objects Objects) {
	switch {
	case !objects.hasSnapshots():
		i.sayf("The cluster has no snapshot CRDs. For snapshots, install again with --snapshots.")
	case !objects.hasGroupSnapshots():
		i.sayf("Group snapshots are off: they need the CRDs of external-snapshotter 8.6 or later.")
	}
	if _, err := i.mapper.RESTMapping(schema.GroupKind{Group: "storage.k8s.io", Kind: "VolumeAttributesClass"}, "v1"); err != nil {
		i.sayf("A VolumeAttributesClass has no effect here: that needs Kubernetes 1.34 or later.")
	}
}

func (i *Installer) serves(object *unstructured.Unstructured) bool {
	_, err := i.clientFor(object)
	return !meta.IsNoMatchError(err)
}

func (i *Installer) clientFor(object *unstructured.Unstructured) (dynamic.ResourceInterface, error) {
	kind := object.GroupVersionKind()
	mapping, err := i.mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, err
	}
	return i.dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()), nil
}

func (i *Installer) sayf(format string, args ...any) {
	_, _ = fmt.Fprintf(i.progress, format+"\n", args...)
}
