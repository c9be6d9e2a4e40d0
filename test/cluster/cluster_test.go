//go:build linux && e2e

package cluster_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/test/cluster"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// fixture is the running cluster, with helpers that end the test on an error.
type fixture struct {
	*cluster.Cluster
	t *testing.T
}

func open(t *testing.T) fixture {
	t.Helper()
	c, err := cluster.Open()
	if err != nil {
		t.Fatal(err)
	}
	return fixture{c, t}
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) kubectl(args ...string) string {
	f.t.Helper()
	out, err := f.Kubectl(context.WithoutCancel(f.t.Context()), args...)
	f.must(err)
	return strings.TrimSpace(out)
}

// cluster runs the program that a user has as bin/cluster.
func (f fixture) cluster(args ...string) {
	f.t.Helper()
	f.must(shell.Run(f.t.Context(), filepath.Join(f.Checkout(), "bin", "cluster"), args...))
}

func (f fixture) shell(node cluster.Node, script string) string {
	f.t.Helper()
	out, err := node.Run(f.t.Context(), "sh", "-ec", script)
	f.must(err)
	return strings.TrimSpace(out)
}

// serve starts a pod that answers HTTP with its own name, and returns its address.
func (f fixture) serve(name string, node cluster.Node) string {
	f.t.Helper()
	f.kubectl("run", name, "--image=busybox:stable", fmt.Sprintf(`--overrides={"spec":{"nodeName":%q}}`, node),
		"--", "sh", "-c", "hostname | tee /tmp/index.html; httpd -h /tmp; exec sleep 3600")
	f.t.Cleanup(func() { f.kubectl("delete", "pod", name, "--now") })
	f.kubectl("wait", "pod", name, "--for=condition=Ready", "--timeout=5m")
	f.kubectl("exec", name, "--", "sh", "-c", "until wget -qO- 127.0.0.1; do sleep 0.1; done")
	return f.kubectl("get", "pod", name, "--output=jsonpath={.status.podIP}")
}

func (f fixture) lastNode() cluster.Node { return f.Nodes()[len(f.Nodes())-1] }

func TestPodsReachEachOtherAndKubectlReachesPods(t *testing.T) {
	f := open(t)
	f.serve("near", f.Nodes()[0])
	far := f.serve("far", f.lastNode())
	if got := f.kubectl("exec", "near", "--", "wget", "-qO-", far); got != "far" {
		t.Errorf("the other pod answered %q", got)
	}
	if got := f.kubectl("logs", "far"); got != "far" {
		t.Errorf("the log is %q", got)
	}
	if !strings.Contains(f.kubectl("get", "--raw", "/api/v1/nodes/node1/proxy/metrics"), "kubelet_running_pods") {
		t.Error("kubelet's metrics lack kubelet_running_pods")
	}
}

func TestPodsReachAServiceByNameFromEveryNode(t *testing.T) {
	f := open(t)
	f.serve("server", f.Nodes()[0])
	f.serve("beside", f.Nodes()[0])
	f.serve("across", f.lastNode())
	f.kubectl("expose", "pod", "server", "--name=web", "--port=8080", "--target-port=80")
	t.Cleanup(func() { f.kubectl("delete", "service", "web") })
	for _, pod := range []string{"server", "beside", "across"} {
		got := f.kubectl("exec", pod, "--", "timeout", "120", "sh", "-c", "until timeout 2 wget -qO- web:8080; do sleep 0.1; done")
		if got != "server" {
			t.Errorf("from %s, the Service answered %q", pod, got)
		}
	}
	if got := f.kubectl("exec", "across", "--", "sh", "-c", "nslookup outside.invalid. || true"); !strings.Contains(got, "REFUSED") {
		t.Errorf("a name outside the cluster was not refused:\n%s", got)
	}
}

func TestNodeLeavesTheMachineAlone(t *testing.T) {
	f := open(t)
	node := f.Nodes()[0]
	const private = "/var/lib/only-on-the-node"
	f.shell(node, "touch "+private)
	if _, err := os.Stat(private); err == nil {
		t.Errorf("the machine has %s", private)
	}
	if _, err := node.Run(t.Context(), "test", "-w", "/etc"); err == nil {
		t.Error("the node may write to the machine's /etc")
	}
	if routes := f.shell(node, "ip route show default"); routes != "" {
		t.Errorf("the node has a route out of the cluster: %s", routes)
	}
	if got := f.shell(node, "nft list tables"); !strings.Contains(got, "kube-proxy") {
		t.Errorf("the node's tables are %q", got)
	}
	if log := f.shell(node, "cat /var/log/kube-proxy.log"); strings.Contains(log, "nf_conntrack_") {
		t.Errorf("kube-proxy has set conntrack's limits:\n%s", log)
	}
	if got := f.shell(node, "findmnt --noheadings --output FSTYPE /dev"); got != "tmpfs" {
		t.Errorf("the node's /dev is %s, not a snapshot", got)
	}
}

func TestPausedAPIServerDoesNotAnswer(t *testing.T) {
	f := open(t)
	f.must(f.PauseAPIServer(t.Context()))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	err := f.Client().Discovery().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
	f.must(f.ResumeAPIServer(t.Context()))
	if err == nil {
		t.Error("the paused API server answered")
	}
}

func TestRestartingKubeletKeepsPods(t *testing.T) {
	f := open(t)
	node := f.lastNode()
	f.serve("survivor", node)
	f.kubectl("exec", "survivor", "--", "touch", "/tmp/mark")
	before := f.shell(node, "busybox pidof kubelet")
	f.must(node.RestartKubelet(t.Context()))
	if after := f.shell(node, "busybox pidof kubelet"); after == before {
		t.Errorf("kubelet is still process %s", after)
	}
	f.kubectl("wait", "pod", "survivor", "--for=condition=Ready", "--timeout=5m")
	f.kubectl("exec", "survivor", "--", "test", "-e", "/tmp/mark")
}

func TestKillKeepsLoopDevicesAndRebootFreesThem(t *testing.T) {
	f := open(t)
	node := f.lastNode()
	volume := cluster.Volume{Name: fmt.Sprintf("pv-%d", time.Now().UnixNano()), Handle: "handle-of-the-reboot-test"}
	// As for a raw block volume: a loop device, its file bound elsewhere, and a second loop device on that.
	f.shell(node, fmt.Sprintf(`
		attach() {
			until free=$(losetup --find | cut -d' ' -f1); [ -e $free ] || mknod $free b 7 ${free#/dev/loop}; losetup $free $1
			do [ $((tries += 1)) -lt 20 ] || exit; done
			echo $free
		}
		cd /var/lib; truncate -s 8M %[2]s; touch %[1]s
		mount --bind $(attach %[2]s) %[1]s
		attach %[1]s`, volume.Name, volume.Handle))
	expect := func(when string, count int) {
		t.Helper()
		found, err := f.Leftovers(volume)
		f.must(err)
		if len(found) != count {
			t.Errorf("%s, want %d leftovers, got %q", when, count, found)
		}
	}

	expect("at first", 3)
	f.cluster("kill", node.Name())
	if _, err := node.Run(t.Context(), "true"); err == nil {
		t.Error("a killed node ran a command")
	}
	f.cluster("start", node.Name())
	expect("after a kill", 1) // the upper device has lost its path, and still holds the lower one
	f.cluster("reboot", node.Name())
	expect("after a reboot", 0)

	f.shell(node, "rm /var/lib/"+volume.Handle) // the disk has kept it
	if address := f.serve("after-reboot", node); address == "" {
		t.Error("a pod on the rebooted node has no address")
	}
}
