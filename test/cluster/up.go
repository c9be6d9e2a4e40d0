//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/test/cluster/internal/cgroup"
	"github.com/faultcsi/faultcsi/test/cluster/internal/image"
	"github.com/faultcsi/faultcsi/test/cluster/internal/programs"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

const maxNodes = 16

var kubernetesPrograms = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kube-proxy", "kubectl"}

// Options say what cluster to start.
type Options struct {
	// Cache is the directory that Build filled.
	Cache string
	// Extras name further programs and images, which Build must have been given too.
	Extras []string
	Nodes  int
	// Snapshots installs the snapshot CRDs and runs the snapshot controller.
	Snapshots bool
	// Driver is the faultcsi program to make the driver's image of. If it is empty, there is no such image.
	Driver string
	// Install applies deploy/kubernetes and waits for the driver.
	Install bool
	// Kubernetes is a directory of Kubernetes programs to run in place of the pinned ones.
	Kubernetes string
}

func (o Options) validate() error {
	if o.Nodes < 1 || o.Nodes > maxNodes {
		return fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxNodes, o.Nodes)
	}
	if o.Install && o.Driver == "" {
		return errors.New("installing the driver needs its program")
	}
	if o.Kubernetes == "" {
		return nil
	}
	for _, program := range kubernetesPrograms {
		if _, err := exec.LookPath(filepath.Join(o.Kubernetes, program)); err != nil {
			return fmt.Errorf("the directory of Kubernetes programs must hold %v: %w", kubernetesPrograms, err)
		}
	}
	return nil
}

// Build builds the programs of a cluster with the named extras into cache, unless they are there. It needs no root.
func Build(ctx context.Context, cache string, extras []string) error {
	checkout, err := findCheckout()
	if err != nil {
		return err
	}
	set, err := programs.Locate(toolsModule(checkout), cache)
	if err != nil {
		return err
	}
	needed, err := contentsWith(extras, set.Bin())
	if err != nil {
		return err
	}
	return set.Build(ctx, needed.programs)
}

// Up starts a cluster that outlives the caller. If it fails or is cancelled, it leaves only the logs.
func Up(ctx context.Context, options Options) error {
	if err := options.validate(); err != nil {
		return err
	}
	c, err := locate()
	if err != nil {
		return err
	}
	set, err := programs.Locate(toolsModule(c.checkout), options.Cache)
	if err != nil {
		return err
	}
	needed, err := contentsWith(options.Extras, set.Bin())
	if err != nil {
		return err
	}
	if !set.Has(needed.programs) {
		return fmt.Errorf("%s lacks the cluster's programs; `make cluster-up` builds them", set.Dir())
	}
	lock, err := shell.Lock(c.checkout)
	if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := c.supervisor(controlPlane).PID(); err == nil {
		return errors.New("the local cluster is already running: `make cluster-reload` updates its driver, and `make cluster-down` removes it")
	}
	if err := c.remove(ctx); err != nil { // what a crash left
		return err
	}

	began := time.Now()
	if err := c.start(ctx, set, needed.images, options); err != nil {
		log.Printf("The cluster did not start. Removing it; its logs stay in %s.", c.Logs())
		return errors.Join(err, c.remove(ctx))
	}
	log.Printf("Ready in %.1f s. To use it: . %s/env", time.Since(began).Seconds(), stateDir)
	return nil
}

func (c *Cluster) start(ctx context.Context, set programs.Set, images []image.Image, options Options) error {
	api, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	defer api.Close()
	c.record.Nodes, c.record.Snapshots = options.Nodes, options.Snapshots
	if c.record.Cgroup, err = cgroup.Create(c.cgroupName()); err != nil {
		return err
	}
	if err := c.writeFiles(ctx, set, options, api.Addr()); err != nil {
		return err
	}
	if err := c.connect(); err != nil {
		return err
	}
	store, err := imageStore(ctx, set, images)
	if err != nil {
		return err
	}

	log.Printf("Starting the control plane at %s", c.config.Host)
	if err := c.bootControlPlane(ctx, api); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.startAPIServer(groupCtx) })
	group.Go(func() error { return c.prepareNodes(groupCtx, store, options.Driver) })
	if err := group.Wait(); err != nil {
		return err
	}

	log.Printf("Starting kubelet on %v", c.Nodes())
	group, groupCtx = errgroup.WithContext(ctx)
	group.Go(func() error { return c.startControllers(groupCtx) })
	group.Go(func() error { return c.startDNS(groupCtx) })
	group.Go(func() error { return c.eachNode(groupCtx, Node.join) })
	group.Go(func() error { return c.installAddons(groupCtx, set, options) })
	if err := group.Wait(); err != nil {
		return err
	}
	if err := c.eachNode(ctx, Node.awaitServices); err != nil {
		return err
	}
	return waitFor(ctx, "the default service account", func(ctx context.Context) error {
		_, err := c.client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

// prepareNodes does all that needs no API server: it boots the nodes and gives them their images.
func (c *Cluster) prepareNodes(ctx context.Context, store, driver string) error {
	err := c.eachNode(ctx, func(n Node, ctx context.Context) error {
		if err := copyImageStore(ctx, store, n.path("containerd")); err != nil {
			return err
		}
		return n.boot(ctx)
	})
	if err != nil || driver == "" {
		return err
	}
	return c.loadDriver(ctx, driver)
}

func (c *Cluster) installAddons(ctx context.Context, set programs.Set, options Options) error {
	if options.Snapshots {
		if err := c.startSnapshotController(ctx, set.SnapshotCRDs()); err != nil {
			return err
		}
	}
	if !options.Install {
		return nil
	}
	log.Print("Installing the driver from deploy/kubernetes")
	if err := c.applyDriver(ctx); err != nil {
		return err
	}
	return c.AwaitDriver(ctx)
}
