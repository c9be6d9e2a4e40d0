// Package install puts the driver on a cluster and takes it off again, using the embedded manifests.
package install

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/faultcsi/faultcsi/deploy"
	"github.com/faultcsi/faultcsi/internal/names"
)

// The directories of the manifests.
const (
	baseDir      = "kubernetes"
	snapshotsDir = "snapshots"
)

// groupSnapshotsAnnotation restarts the controller when the group snapshot CRDs
// have come, since the snapshotter looks for them only as it starts.
const groupSnapshotsAnnotation = "faultcsi.io/group-snapshots"

// Options are the settings of an installation.
type Options struct {
	Image      string
	KubeletDir string
}

// DefaultOptions suit kind, k3d, minikube and kubeadm.
func DefaultOptions() Options {
	return Options{Image: "localhost/faultcsi:" + names.Version, KubeletDir: "/var/lib/kubelet"}
}

func (o Options) cleaned() (Options, error) {
	o.Image, o.KubeletDir = strings.TrimSpace(o.Image), path.Clean(strings.TrimSpace(o.KubeletDir))
	switch {
	case o.Image == "":
		return o, errors.New("the image must not be empty")
	case !path.IsAbs(o.KubeletDir) || o.KubeletDir == "/":
		return o, fmt.Errorf("the kubelet directory must be an absolute path such as %s, not %q", DefaultOptions().KubeletDir, o.KubeletDir)
	case strings.ContainsAny(o.KubeletDir, "$:"):
		return o, fmt.Errorf("the kubelet directory %q has a $ or a :, which a pod's mounts and arguments cannot carry", o.KubeletDir)
	}
	return o, nil
}

// driverObjects renders the base with the options, in the order in which to create it.
func driverObjects(options Options, groupSnapshots bool) ([]*unstructured.Unstructured, error) {
	annotation := ""
	if groupSnapshots {
		annotation = groupSnapshotsAnnotation + `: "true"`
	}
	const patch = `{apiVersion: apps/v1, kind: %s, metadata: {name: %s, namespace: %s}, spec: {template: %s}}`
	return render(baseDir,
		fmt.Sprintf(patch, "DaemonSet", names.NodeDaemonSet, names.Namespace, fmt.Sprintf(
			`{spec: {containers: [{name: driver, image: %[1]q, env: [{name: KUBELET_DIR, value: %[2]q}]}, {name: layers, image: %[1]q}]}}`,
			options.Image, options.KubeletDir)),
		fmt.Sprintf(patch, "Deployment", names.Controller, names.Namespace, fmt.Sprintf(
			`{metadata: {annotations: {%s}}, spec: {containers: [{name: router, image: %q}]}}`, annotation, options.Image)),
	)
}

// render runs kustomize on one embedded directory, with patches added to its kustomization.
func render(dir string, patches ...string) ([]*unstructured.Unstructured, error) {
	files := filesys.MakeFsInMemory()
	paths, err := fs.Glob(deploy.Files, dir+"/*")
	if err != nil {
		return nil, err
	}
	for _, name := range paths {
		data, err := deploy.Files.ReadFile(name)
		if err == nil && path.Base(name) == "kustomization.yaml" {
			data, err = withPatches(data, patches)
		}
		if err == nil {
			err = files.WriteFile("/"+name, data)
		}
		if err != nil {
			return nil, err
		}
	}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, "/"+dir)
	if err != nil {
		return nil, fmt.Errorf("render the manifests: %w", err)
	}
	var objects []*unstructured.Unstructured
	for _, resource := range resources.Resources() {
		data, err := resource.MarshalJSON()
		if err != nil {
			return nil, err
		}
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(data); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
	return objects, nil
}

func withPatches(data []byte, patches []string) ([]byte, error) {
	var kustomization types.Kustomization
	if err := kustomization.Unmarshal(data); err != nil {
		return nil, err
	}
	for _, patch := range patches {
		kustomization.Patches = append(kustomization.Patches, types.Patch{Patch: patch})
	}
	return yaml.Marshal(kustomization)
}
