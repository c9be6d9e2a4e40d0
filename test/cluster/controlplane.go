//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"syscall"

	"github.com/faultcsi/faultcsi/test/cluster/internal/supervisor"
)

const apiServer = "kube-apiserver"

// PauseAPIServer freezes the API server: connections stay open, and nothing answers.
func (c *Cluster) PauseAPIServer(ctx context.Context) error {
	return c.supervisor(controlPlane).Signal(ctx, apiServer, syscall.SIGSTOP)
}

// ResumeAPIServer undoes PauseAPIServer, and waits until the API server is ready.
func (c *Cluster) ResumeAPIServer(ctx context.Context) error {
	if err := c.supervisor(controlPlane).Signal(ctx, apiServer, syscall.SIGCONT); err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

func (c *Cluster) awaitAPIServer(ctx context.Context) error {
	return waitFor(ctx, "the API server", func(ctx context.Context) error {
		return c.client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
	})
}

// bootControlPlane starts PID 1 of the outer namespaces. The nodes' namespaces nest within them.
func (c *Cluster) bootControlPlane(ctx context.Context, api *net.TCPListener) error {
	if _, err := c.record.Cgroup.CreateChild(controlPlane); err != nil {
		return err
	}
	listener, err := api.File()
	if err != nil {
		return err
	}
	defer listener.Close()
	output, err := os.Create(c.path("logs", controlPlane+".log"))
	if err != nil {
		return err
	}
	defer output.Close()

	cmd := exec.CommandContext(context.WithoutCancel(ctx), c.path("libexec", "cluster"), bootCommand, controlPlane)
	cmd.Dir = c.path()
	cmd.Env = []string{"PATH=" + insidePath, "GOGC=200"} // the components trade some memory for processor time
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = output, output, []*os.File{listener}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: namespaces}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("create the cluster's namespaces: %w", err)
	}
	booting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		_ = cmd.Wait() // its log says why
		stop()
	}()
	if err := c.awaitSupervisor(booting, controlPlane); err != nil {
		said, _ := os.ReadFile(output.Name())
		return fmt.Errorf("%w\n%s", err, said)
	}
	return nil
}

func (c *Cluster) startAPIServer(ctx context.Context) error {
	err := errors.Join(
		c.startComponent(ctx, "etcd",
			"--data-dir="+inside+"/etcd",
			"--listen-client-urls=http://127.0.0.1:2379",
			"--advertise-client-urls=http://127.0.0.1:2379",
			"--listen-peer-urls=http://127.0.0.1:2380",
			"--heartbeat-interval=10", "--election-timeout=100", // a lone member elects itself sooner
			"--unsafe-no-fsync", // the cluster does not outlive the machine
		),
		c.startComponent(ctx, apiServer,
			"--etcd-servers=http://127.0.0.1:2379",
			"--advertise-address="+controlPlaneAddress,
			"--secure-port=443",
			"--service-cluster-ip-range="+serviceRange,
			"--enable-aggregator-routing", // the control plane has no kube-proxy, so it calls a webhook's pods directly
			"--allow-privileged",
			"--authorization-mode=Node,RBAC",
			"--enable-admission-plugins=NodeRestriction",
			"--feature-gates=CSIVolumeHealth=true",
			"--client-ca-file="+credential("ca.crt"),
			"--tls-cert-file="+credential("kube-apiserver.crt"),
			"--tls-private-key-file="+credential("kube-apiserver.key"),
			"--kubelet-certificate-authority="+credential("ca.crt"),
			"--kubelet-client-certificate="+credential("kube-apiserver.crt"),
			"--kubelet-client-key="+credential("kube-apiserver.key"),
			"--kubelet-preferred-address-types=InternalIP",
			"--service-account-issuer=https://kubernetes.default.svc.cluster.local",
			"--service-account-key-file="+credential("service-accounts.crt"),
			"--service-account-signing-key-file="+credential("service-accounts.key"),
		),
	)
	if err != nil {
		return err
	}
	return c.awaitAPIServer(ctx)
}

// startControllers turns leader election off, so that a paused API server does not end the controllers.
func (c *Cluster) startControllers(ctx context.Context) error {
	return errors.Join(
		c.startComponent(ctx, "kube-controller-manager",
			"--kubeconfig="+credential("kube-controller-manager.kubeconfig"),
			"--leader-elect=false", "--secure-port=0",
			"--kube-api-qps=200", "--kube-api-burst=400",
			"--node-monitor-period=1s",
			"--use-service-account-credentials",
			"--root-ca-file="+credential("ca.crt"),
			"--service-account-private-key-file="+credential("service-accounts.key"),
			"--flex-volume-plugin-dir=/run/volume-plugins",
			"--v=2",
		),
		c.startComponent(ctx, "kube-scheduler",
			"--kubeconfig="+credential("kube-scheduler.kubeconfig"),
			"--leader-elect=false", "--secure-port=0",
			"--kube-api-qps=200", "--kube-api-burst=400",
		),
	)
}

func (c *Cluster) startSnapshotController(ctx context.Context, crds string) error {
	if _, err := c.Kubectl(ctx, "create", "--validate=false", "--filename", crds); err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "wait", "--for=condition=Established", "--timeout", patience.String(), "--filename", crds); err != nil {
		return err
	}
	return c.startComponent(ctx, "snapshot-controller",
		"--kubeconfig="+credential("admin.kubeconfig"),
		"--kube-api-qps=50", "--kube-api-burst=100",
	)
}

func (c *Cluster) startComponent(ctx context.Context, program string, args ...string) error {
	return c.supervisor(controlPlane).Start(ctx, supervisor.Service{
		Name: program,
		Args: append([]string{program}, args...),
		Log:  inside + "/logs/" + program + ".log",
	})
}

func credential(file string) string { return inside + "/pki/" + file }
