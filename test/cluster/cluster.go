//go:build linux

// Package cluster runs a real Kubernetes cluster in Linux namespaces, with no Docker and no image registry,
// and lets tests reach into it. `make cluster-up` starts one, and a test calls [Open]. All of it needs root.
package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/test/cluster/internal/cgroup"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
	"github.com/faultcsi/faultcsi/test/cluster/internal/supervisor"
)

const (
	// stateDir is the directory in the checkout that holds all of a cluster's files.
	stateDir = ".cluster"
	// inside is where the control plane and the nodes see stateDir.
	inside = "/run/cluster"
	// insidePath is their PATH.
	insidePath = inside + "/libexec:/usr/sbin:/usr/bin:/sbin:/bin"

	controlPlane = "control-plane"

	// patience bounds each wait. It is ample for a busy machine or an emulated one.
	patience = 5 * time.Minute
)

// Cluster is the local cluster of one checkout.
type Cluster struct {
	checkout string
	record   record
	config   *rest.Config
	client   kubernetes.Interface
}

// record is what Up leaves for later commands, and for the nodes as they boot.
type record struct {
	Nodes     int
	Snapshots bool
	Cgroup    cgroup.Group
}

// Open connects to the running cluster of the checkout that holds the working directory.
func Open() (*Cluster, error) {
	c, err := locate()
	if err != nil {
		return nil, err
	}
	if _, err := c.supervisor(controlPlane).PID(); err != nil {
		return nil, fmt.Errorf("the local cluster is not running; start it with `make cluster-up`: %w", err)
	}
	if c.record, err = readRecord(c.path()); err != nil {
		return nil, err
	}
	return c, c.connect()
}

func locate() (*Cluster, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("the local cluster needs root: use the make targets, which call sudo")
	}
	checkout, err := findCheckout()
	return &Cluster{checkout: checkout}, err
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(toolsModule(dir)); err == nil {
			return filepath.EvalSymlinks(dir)
		}
	}
	return "", errors.New("the working directory is not in a checkout of faultcsi")
}

func toolsModule(checkout string) string { return filepath.Join(checkout, "test", "cluster", "tools") }

func readRecord(dir string) (record, error) {
	var r record
	content, err := os.ReadFile(filepath.Join(dir, "cluster.json"))
	if err != nil {
		return r, err
	}
	return r, json.Unmarshal(content, &r)
}

func (c *Cluster) connect() (err error) {
	if c.config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig()); err != nil {
		return err
	}
	c.config.QPS = -1 // no throttling in the client
	c.client, err = kubernetes.NewForConfig(c.config)
	return err
}

// Checkout is the root of the repository.
func (c *Cluster) Checkout() string { return c.checkout }

// Kubeconfig is the path of the administrator's kubeconfig.
func (c *Cluster) Kubeconfig() string { return c.path("kubeconfig") }

// RESTConfig is the administrator's configuration for client-go.
func (c *Cluster) RESTConfig() *rest.Config { return rest.CopyConfig(c.config) }

// Client is the administrator's client.
func (c *Cluster) Client() kubernetes.Interface { return c.client }

// Bin is the directory of kubectl, faultcsi, kubectl-faultcsi and on-node.
func (c *Cluster) Bin() string { return c.path("bin") }

// Logs is the directory of the components' logs. Those of a node and its pods are under the node's name.
func (c *Cluster) Logs() string { return c.path("logs") }

// Kubectl runs kubectl as the administrator and returns its standard output.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, c.path("bin", "kubectl"), args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG="+c.Kubeconfig(), "KUBECACHEDIR="+c.path("kubectl-cache"),
		"PATH="+c.Bin()+":"+os.Getenv("PATH"))
	return shell.Output(cmd)
}

func (c *Cluster) path(elements ...string) string {
	return filepath.Join(c.checkout, stateDir, filepath.Join(elements...))
}

// cgroupName depends on the checkout alone, so that Down finds the processes even if stateDir has gone.
func (c *Cluster) cgroupName() string {
	return fmt.Sprintf("faultcsi-%.6x", sha256.Sum256([]byte(c.checkout)))
}

func (c *Cluster) supervisor(host string) supervisor.Client {
	return supervisor.Client{Socket: socketPath(c.path(), host)}
}

func socketPath(dir, host string) string { return filepath.Join(dir, "sockets", host) }

// waitFor is await.Until, within patience.
func waitFor(ctx context.Context, what string, check func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return poll.Until(ctx, what, func() error { return check(ctx) })
}

func (c *Cluster) awaitSupervisor(ctx context.Context, host string) error {
	return waitFor(ctx, host+" to boot", func(context.Context) error {
		_, err := c.supervisor(host).PID()
		return err
	})
}
