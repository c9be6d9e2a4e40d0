//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// ReloadDriver makes a new image of program, applies deploy/kubernetes and replaces the driver's pods.
func (c *Cluster) ReloadDriver(ctx context.Context, program string) error {
	if err := c.loadDriver(ctx, program); err != nil {
		return err
	}
	if err := c.applyDriver(ctx); err != nil {
		return err
	}
	return c.RestartDriver(ctx)
}

// RestartDriver replaces the driver's pods and waits until the new ones are ready.
func (c *Cluster) RestartDriver(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "--namespace", names.Namespace, "rollout", "restart", "daemonset,deployment"); err != nil {
		return err
	}
	return c.AwaitDriver(ctx)
}

// AwaitDriver waits until the driver's pods are ready and every kubelet has registered it.
func (c *Cluster) AwaitDriver(ctx context.Context) error {
	err := c.eachNode(ctx, Node.awaitRegistration)
	if err == nil {
		_, err = c.Kubectl(ctx, "--namespace", names.Namespace, "rollout", "status", "daemonset,deployment", "--timeout", patience.String())
	}
	if err != nil && ctx.Err() == nil {
		state, _ := c.Kubectl(ctx, "--namespace", names.Namespace, "get", "pods,events") // only a hint
		return fmt.Errorf("%w\n%s", err, state)
	}
	return err
}

func (n Node) awaitRegistration(ctx context.Context) error {
	return waitFor(ctx, "the driver on "+n.Name(), func(ctx context.Context) error {
		node, err := n.cluster.client.StorageV1().CSINodes().Get(ctx, n.Name(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !names.HasDriver(node) {
			return errors.New("it has not registered with kubelet")
		}
		return nil
	})
}

func (c *Cluster) loadDriver(ctx context.Context, program string) error {
	installed := c.path("libexec", "faultcsi")
	if err := shell.Share(ctx, program, installed); err != nil {
		return err
	}
	return c.LoadDriverImage(ctx, installed, driverImage(installed).Name)
}

// LoadDriverImage gives every node an image, under a name, of a program whose file is named faultcsi.
func (c *Cluster) LoadDriverImage(ctx context.Context, program, name string) error {
	driver, archive := driverImage(program), c.path("driver.tar")
	driver.Name = name
	defer os.Remove(archive)
	if err := driver.Write(ctx, archive); err != nil {
		return err
	}
	return c.LoadImage(ctx, archive)
}

func (c *Cluster) applyDriver(ctx context.Context) error {
	apply := func(dir string) error {
		_, err := c.Kubectl(ctx, "apply", "--kustomize", filepath.Join(c.checkout, "deploy", dir))
		return err
	}
	if err := apply("kubernetes"); err != nil || !c.record.Snapshots {
		return err
	}
	return apply("snapshots")
}
