package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/names"
)

// Provider is a kind of cluster whose nodes can be given an image from this machine.
type Provider interface {
	Name() string
	// DataDir is where the nodes must keep volumes for them to outlast a restart, or "" if the usual place will do.
	DataDir() string
	// Engine returns the program that builds images: docker or podman.
	Engine(ctx context.Context) (string, error)
	// Has reports whether a node is known to have an image.
	Has(ctx context.Context, node corev1.Node, image string) bool
	// Load imports an image archive on the nodes.
	Load(ctx context.Context, nodes []corev1.Node, archive string) error
}

// Detect tells a cluster's provider from its Nodes. It returns nil if there is none.
func Detect(nodes []corev1.Node) Provider {
	for _, node := range nodes {
		// kind's IDs are kind://ENGINE/CLUSTER/NODE.
		if rest, isKind := strings.CutPrefix(node.Spec.ProviderID, "kind://"); isKind {
			engines := usualEngines
			if engine, _, _ := strings.Cut(rest, "/"); slices.Contains(knownEngines, engine) {
				engines = []string{engine}
			}
			return &containers{name: "kind", engines: engines, probe: node.Name}
		}
		if strings.HasPrefix(node.Spec.ProviderID, "k3s://k3d-") {
			// That directory is a volume of the engine's. The rest of /var/lib is in the container's overlayfs.
			return &containers{name: "k3d", engines: usualEngines, probe: node.Name, dataDir: "/var/lib/rancher/k3s/faultcsi"}
		}
		if profile := node.Labels["minikube.k8s.io/name"]; profile != "" {
			return minikube{profile: profile, virtualMachine: strings.HasPrefix(node.Status.NodeInfo.OSImage, "Buildroot")}
		}
	}
	return nil
}

var (
	usualEngines = []string{"docker", "podman"}
	// knownEngines limits what a Node's text can make this machine run.
	knownEngines = []string{"docker", "podman", "nerdctl", "finch"}
)

// firstEngine returns the first of the engines that succeeds with these arguments.
func firstEngine(ctx context.Context, engines []string, args ...string) (string, error) {
	var failures []error
	for _, engine := range engines {
		_, err := output(ctx, nil, engine, args...)
		if err == nil {
			return engine, nil
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("building the image needs %s on this machine:\n%w", strings.Join(engines, " or "), errors.Join(failures...))
}

// containers is kind or k3d. Each node is a container of its own name that runs containerd,
// so the engine reaches it, and the program that made the cluster is not needed.
type containers struct {
	name, dataDir string
	engines       []string
	// probe is one of the nodes. The engine that has it is the cluster's.
	probe  string
	engine string
}

func (c *containers) Name() string    { return c.name }
func (c *containers) DataDir() string { return c.dataDir }

func (c *containers) Engine(ctx context.Context) (engine string, err error) {
	if c.engine == "" {
		c.engine, err = firstEngine(ctx, c.engines, "container", "inspect", c.probe)
	}
	return c.engine, err
}

func (c *containers) Has(ctx context.Context, node corev1.Node, image string) bool {
	engine, err := c.Engine(ctx)
	if err != nil {
		return reportsImage(node, image)
	}
	images, err := output(ctx, nil, engine, "exec", node.Name, "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
	return err == nil && slices.Contains(strings.Fields(images), image)
}

// Load passes over a node that is down. Its pod waits until install is run again.
func (c *containers) Load(ctx context.Context, nodes []corev1.Node, archive string) error {
	engine, err := c.Engine(ctx)
	if err != nil {
		return err
	}
	return onEach(nodes, func(node corev1.Node) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		defer file.Close()
		// Unpacking is left to the first container, which knows the node's snapshotter.
		_, err = output(ctx, file, engine, "exec", "--interactive", node.Name, "ctr", "--namespace=k8s.io", "images", "import", "--no-unpack", "-")
		if !names.IsReady(&node) {
			return nil
		}
		return err
	})
}

// minikube has many drivers and runtimes, which only its own program knows how to reach.
type minikube struct {
	profile        string
	virtualMachine bool
}

func (minikube) Name() string { return "minikube" }

// DataDir is on the disk. A virtual machine of minikube's has most of its directories in memory.
func (m minikube) DataDir() string {
	if m.virtualMachine {
		return "/data/faultcsi"
	}
	return ""
}

func (minikube) Engine(ctx context.Context) (string, error) {
	return firstEngine(ctx, usualEngines, "info")
}

func (minikube) Has(_ context.Context, node corev1.Node, image string) bool {
	return reportsImage(node, image)
}

func (m minikube) Load(ctx context.Context, _ []corev1.Node, archive string) error {
	_, err := output(ctx, nil, "minikube", "--profile="+m.profile, "image", "load", archive)
	return err
}

// reportsImage goes by kubelet's list, which lags and leaves small images out. A wrong "no" costs only a build.
func reportsImage(node corev1.Node, image string) bool {
	return slices.ContainsFunc(node.Status.Images, func(listed corev1.ContainerImage) bool { return slices.Contains(listed.Names, image) })
}
