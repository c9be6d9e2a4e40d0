package routertest

import (
	"context"
	"errors"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// API is client-go's fake API server, with the compare-and-swap on ConfigMaps that it lacks.
type API struct {
	*fake.Clientset
	step func(Step)

	mu      sync.Mutex
	version int
}

// CoreV1 implements kubernetes.Interface.
func (a *API) CoreV1() corev1client.CoreV1Interface { return core{a.Clientset.CoreV1(), a} }

type core struct {
	corev1client.CoreV1Interface
	api *API
}

func (c core) ConfigMaps(namespace string) corev1client.ConfigMapInterface {
	return configMaps{c.CoreV1Interface.ConfigMaps(namespace), c.api}
}

type configMaps struct {
	corev1client.ConfigMapInterface
	api *API
}

func (c configMaps) Create(ctx context.Context, object *corev1.ConfigMap, options metav1.CreateOptions) (stored *corev1.ConfigMap, err error) {
	defer c.api.step("after Create")
	err = c.swap(ctx, object.Name, "", func(version string) error {
		object.ResourceVersion = version
		stored, err = c.ConfigMapInterface.Create(ctx, object, options)
		return err
	})
	return stored, err
}

func (c configMaps) Update(ctx context.Context, object *corev1.ConfigMap, options metav1.UpdateOptions) (stored *corev1.ConfigMap, err error) {
	c.api.step("before Update")
	defer c.api.step("after Update")
	err = c.swap(ctx, object.Name, object.ResourceVersion, func(version string) error {
		object.ResourceVersion = version
		stored, err = c.ConfigMapInterface.Update(ctx, object, options)
		return err
	})
	return stored, err
}

func (c configMaps) Delete(ctx context.Context, name string, options metav1.DeleteOptions) error {
	expected := ""
	if options.Preconditions != nil {
		expected = *options.Preconditions.ResourceVersion
	}
	return c.swap(ctx, name, expected, func(string) error { return c.ConfigMapInterface.Delete(ctx, name, options) })
}

// swap runs write with a new version, unless the caller is dead or the object is not at the expected one.
func (c configMaps) swap(ctx context.Context, name, expected string, write func(version string) error) error {
	c.api.mu.Lock()
	defer c.api.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if current, err := c.Get(ctx, name, metav1.GetOptions{}); err == nil && expected != "" && current.ResourceVersion != expected {
		return apierrors.NewConflict(corev1.Resource("configmaps"), name, errors.New("the object has been modified"))
	}
	c.api.version++
	return write(strconv.Itoa(c.api.version))
}
