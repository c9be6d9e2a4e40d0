//go:build linux

package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
	"github.com/faultcsi/faultcsi/test/cluster/internal/supervisor"
)

// Node is one node of a cluster.
type Node struct {
	cluster *Cluster
	number  int
}

// Nodes lists the nodes: node1, node2 and so on.
func (c *Cluster) Nodes() []Node {
	nodes := make([]Node, c.record.Nodes)
	for i := range nodes {
		nodes[i] = Node{cluster: c, number: i + 1}
	}
	return nodes
}

// Node finds a node by its name.
func (c *Cluster) Node(name string) (Node, error) {
	for _, n := range c.Nodes() {
		if n.Name() == name {
			return n, nil
		}
	}
	return Node{}, fmt.Errorf("no node is named %q; the nodes are %v", name, c.Nodes())
}

func (c *Cluster) eachNode(ctx context.Context, do func(Node, context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, n := range c.Nodes() {
		group.Go(func() error { return do(n, ctx) })
	}
	return group.Wait()
}

// Name is the name of the Node object.
func (n Node) Name() string { return "node" + strconv.Itoa(n.number) }

func (n Node) String() string { return n.Name() }

// Command prepares a command that runs in the node's namespaces. Its PATH includes ctr and faultcsi.
func (n Node) Command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	pid, err := n.pid()
	if err != nil {
		return nil, err
	}
	enter := []string{"--target", strconv.Itoa(pid), "--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup", "--"}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	cmd.Env = append(cmd.Environ(), "PATH="+insidePath, "TMPDIR=/tmp", "CONTAINERD_NAMESPACE="+containerdNamespace)
	cmd.WaitDelay = time.Second
	return cmd, nil
}

// Run runs a command in the node's namespaces and returns its standard output.
func (n Node) Run(ctx context.Context, args ...string) (string, error) {
	cmd, err := n.Command(ctx, args...)
	if err != nil {
		return "", err
	}
	return shell.Output(cmd)
}

// KubeletLog is the path of kubelet's log.
func (n Node) KubeletLog() string { return n.cluster.path("logs", n.Name(), "kubelet.log") }

// StopKubelet kills kubelet. Pods keep running.
func (n Node) StopKubelet(ctx context.Context) error {
	return n.supervisor().Stop(ctx, "kubelet")
}

// StartKubelet starts kubelet and waits until it answers.
func (n Node) StartKubelet(ctx context.Context) error {
	err := n.startService(ctx, "kubelet",
		"--config=/var/lib/config/kubelet.yaml",
		"--kubeconfig="+credential(n.Name()+".kubeconfig"),
		"--node-ip="+n.address(),
		"--v=2",
	)
	if err != nil {
		return err
	}
	return waitFor(ctx, "kubelet on "+n.Name(), n.kubeletKnowsItsPods)
}

// kubeletKnowsItsPods is a stricter check than kubelet's health, which passes while `kubectl exec` would still fail.
func (n Node) kubeletKnowsItsPods(ctx context.Context) error {
	core := n.cluster.client.CoreV1()
	running, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.phase=Running,spec.nodeName=" + n.Name()})
	if err != nil {
		return err
	}
	known, err := core.RESTClient().Get().AbsPath("/api/v1/nodes", n.Name(), "proxy/pods").DoRaw(ctx)
	if err != nil {
		return err
	}
	for _, pod := range running.Items {
		if !bytes.Contains(known, []byte(pod.UID)) {
			return fmt.Errorf("it does not know the pod %s", pod.Name)
		}
	}
	return nil
}

// RestartKubelet kills kubelet, starts it and waits until it answers.
func (n Node) RestartKubelet(ctx context.Context) error {
	if err := n.StopKubelet(ctx); err != nil {
		return err
	}
	return n.StartKubelet(ctx)
}

// Kill ends every process and mount of the node at once, and fails if a process will not die.
// Its disk stays, and so do its loop devices, as when a kind node's container is killed.
func (n Node) Kill(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return errors.Join(
		n.cluster.supervisor(controlPlane).Stop(ctx, n.Name()),
		n.cluster.record.Cgroup.Child(n.Name()).Destroy(ctx),
	)
}

// Start starts a killed node and waits until it is ready. Its pods, the driver's too, come back a little later.
// On a running node it only waits, so a test may call it in its cleanup.
func (n Node) Start(ctx context.Context) error {
	if err := n.boot(ctx); err != nil {
		return err
	}
	if err := n.join(ctx); err != nil {
		return err
	}
	return n.awaitServices(ctx)
}

// Reboot kills the node, detaches its loop devices as a machine's reboot would, and starts it.
func (n Node) Reboot(ctx context.Context) error {
	if err := n.Kill(ctx); err != nil {
		return err
	}
	detaching, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := detachUnder(detaching, n.path()); err != nil {
		return err
	}
	return n.Start(ctx)
}

// boot starts the node's PID 1 and its containerd.
func (n Node) boot(ctx context.Context) error {
	if _, err := n.cluster.record.Cgroup.CreateChild(n.Name()); err != nil {
		return err
	}
	err := n.cluster.supervisor(controlPlane).Start(ctx, supervisor.Service{
		Name:       n.Name(),
		Args:       []string{"cluster", bootCommand, n.Name()},
		Log:        filepath.Join(inside, "logs", n.Name(), "boot.log"),
		Namespaces: namespaces,
	})
	if err != nil {
		return err
	}
	if err := n.cluster.awaitSupervisor(ctx, n.Name()); err != nil {
		return err
	}
	if err := n.startService(ctx, "containerd", "--config=/var/lib/config/containerd.toml"); err != nil {
		return err
	}
	return waitFor(ctx, "containerd on "+n.Name(), func(ctx context.Context) error {
		_, err := n.Run(ctx, "ctr", "version")
		return err
	})
}

// join starts kube-proxy and kubelet, and waits until the scheduler would use the node.
func (n Node) join(ctx context.Context) error {
	if err := n.startProxy(ctx); err != nil {
		return err
	}
	if err := n.StartKubelet(ctx); err != nil {
		return err
	}
	return waitFor(ctx, n.Name()+" to be ready", func(ctx context.Context) error {
		node, err := n.cluster.client.CoreV1().Nodes().Get(ctx, n.Name(), metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, condition := range node.Status.Conditions {
			if condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue {
				return errors.New(condition.Message)
			}
		}
		for _, taint := range node.Spec.Taints {
			if taint.Key == corev1.TaintNodeNotReady || taint.Key == corev1.TaintNodeUnreachable {
				return fmt.Errorf("it has the taint %s", taint.Key)
			}
		}
		return nil
	})
}

func (n Node) startService(ctx context.Context, program string, args ...string) error {
	return n.supervisor().Start(ctx, supervisor.Service{
		Name: program,
		Args: append([]string{program}, args...),
		Log:  "/var/log/" + program + ".log",
	})
}

func (n Node) supervisor() supervisor.Client { return n.cluster.supervisor(n.Name()) }

func (n Node) pid() (int, error) {
	pid, err := n.supervisor().PID()
	if err != nil {
		return 0, fmt.Errorf("%s is not running: %w", n, err)
	}
	return pid, nil
}

// path is where the machine sees a file under the node's /var/lib.
func (n Node) path(elements ...string) string {
	return n.cluster.path("nodes", n.Name(), filepath.Join(elements...))
}
