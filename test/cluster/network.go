//go:build linux

package cluster

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strings"

	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// The cluster's network has no link to the machine's, so these ranges clash with nothing.
const (
	controlPlaneAddress = "10.200.0.254"
	serviceRange        = "10.96.0.0/16"
	apiServiceAddress   = "10.96.0.1"
	dnsServiceAddress   = "10.96.0.10"
)

func (n Node) address() string  { return fmt.Sprintf("10.200.0.%d", n.number) }
func (n Node) podRange() string { return fmt.Sprintf("10.244.%d.0/24", n.number) }
func (n Node) podRoute() string { return "route add " + n.podRange() + " via " + n.address() }

// createBridge makes the switch that joins the nodes, in the control plane's network namespace.
func (c *Cluster) createBridge(ctx context.Context) error {
	commands := []string{
		"link set lo up",
		"link add nodes address 02:00:00:00:00:fe up type bridge",
		"address add " + controlPlaneAddress + "/24 dev nodes",
	}
	for _, n := range c.Nodes() {
		commands = append(commands, n.podRoute())
	}
	return ip(exec.CommandContext(ctx, "ip", "-batch", "-"), commands...)
}

// plugIn connects the node to the bridge. It runs in the node's namespaces while /proc is still the control plane's.
func (n Node) plugIn(ctx context.Context) error {
	const outer = "/proc/1/ns/net"
	onBridge := func(command string) error {
		return ip(exec.CommandContext(ctx, "nsenter", "--net="+outer, "ip", "-batch", "-"), command)
	}
	_ = onBridge("link delete " + n.Name()) // the kernel may not yet have removed that of the last boot

	commands := []string{
		"link set lo up",
		// A fixed MAC address keeps the neighbours' ARP caches right across a reboot.
		fmt.Sprintf("link add eth0 address 02:00:00:00:00:%02x type veth peer name %s netns %s", n.number, n, outer),
		"link set eth0 up",
		"address add " + n.address() + "/24 dev eth0",
		// With no default route, the node's own programs would be refused before kube-proxy's rules saw their packets.
		"route add " + serviceRange + " dev eth0",
	}
	for _, other := range n.cluster.Nodes() {
		if other != n {
			commands = append(commands, other.podRoute())
		}
	}
	if err := ip(exec.CommandContext(ctx, "ip", "-batch", "-"), commands...); err != nil {
		return err
	}
	return onBridge("link set " + n.Name() + " master nodes up")
}

func ip(batch *exec.Cmd, commands ...string) error {
	batch.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := shell.Output(batch)
	return err
}

// publishAPI relays connections to the API server. The listener, which Up passed down as descriptor 3,
// stays on the machine's loopback, while connections made here are in the cluster's network.
func publishAPI(ctx context.Context) error {
	file := os.NewFile(3, "api")
	defer file.Close()
	listener, err := net.FileListener(file)
	if err != nil {
		return err
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				log.Fatalf("publish the API: %v", err)
			}
			go relay(ctx, client)
		}
	}()
	return nil
}

// relay reports no errors: a connection that ends says it all to the client.
func relay(ctx context.Context, client net.Conn) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", controlPlaneAddress+":443")
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
