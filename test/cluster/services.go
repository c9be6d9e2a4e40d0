//go:build linux

package cluster

import (
	"context"
)

// startDNS runs CoreDNS on the control plane, where it outlives any node, behind the usual Service.
func (c *Cluster) startDNS(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "create", "--validate=false", "--filename", c.path("config", "dns.yaml")); err != nil {
		return err
	}
	return c.startComponent(ctx, "coredns", "-conf="+inside+"/config/Corefile")
}

// startProxy runs kube-proxy, whose rules stay in the node's network namespace.
func (n Node) startProxy(ctx context.Context) error {
	return n.startService(ctx, "kube-proxy",
		"--kubeconfig="+credential("kube-proxy.kubeconfig"),
		"--proxy-mode=nftables",
		// Zero leaves each of these as it is. The size of the conntrack table belongs to the whole machine.
		"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
		"--oom-score-adj=0",
	)
}

// awaitServices waits until the node resolves a name through the DNS Service, which takes both kube-proxy and CoreDNS.
func (n Node) awaitServices(ctx context.Context) error {
	return waitFor(ctx, "Services and DNS on "+n.Name(), func(ctx context.Context) error {
		_, err := n.Run(ctx, "timeout", "1", "busybox", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local", dnsServiceAddress)
		return err
	})
}
