// Package node puts together `faultcsi serve`: the store, the driver, the fault
// engine and their listeners.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"k8s.io/client-go/rest"

	"github.com/faultcsi/faultcsi/internal/cluster/kube"
	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/listen"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/driver"
)

// Config is the flags of `faultcsi serve`.
type Config struct {
	storage.Config
	Endpoint string
	// Kubernetes is nil when the driver runs with no cluster.
	Kubernetes *rest.Config
	// RegistrationDir is where kubelet looks for plugins, or empty.
	RegistrationDir string
	// HTTPAddress is where health and metrics are served, or empty.
	HTTPAddress string
	// TraceAddress is where the history of calls is served, if there is a cluster.
	TraceAddress string
	// PeerAddress is where the router and other nodes are served, or empty.
	PeerAddress string
}

// Node is the driver of one node.
type Node struct {
	Store  *storage.Store
	Engine *engine.Engine

	config    Config
	socket    string
	driver    *driver.Driver
	metrics   *metrics
	cluster   *kube.Cluster
	registrar *kube.Registrar
	history   *trace.Log

	mu sync.Mutex
	// started is false until the rules are loaded, which may turn parts off.
	started, down, unregistered bool
	server                      *grpc.Server
}

// New opens the data directory. The node does its background work until ctx ends.
func New(ctx context.Context, config Config) (*Node, error) {
	n := &Node{config: config}
	var err error
	if n.socket, err = listen.SocketPath(config.Endpoint); err != nil {
		return nil, err
	}
	if err := storage.CheckKernel(); err != nil {
		return nil, err
	}
	if n.Store, err = storage.Open(config.Config); err != nil {
		return nil, err
	}
	for id, err := range n.Store.Unreadable() {
		slog.Error("skipping what cannot be read", "id", id, "error", err)
	}
	if err := n.Store.Reattach(); err != nil {
		slog.Error("attaching devices again failed", "error", err)
	}
	n.driver, n.metrics = driver.New(n.Store), newMetrics()
	engineConfig := engine.Config{Store: n.Store, Host: host{n}, Perform: n.perform, OnFire: n.metrics.countFiring}
	if config.Kubernetes != nil {
		if n.cluster, err = kube.New(config.Kubernetes, config.Node); err != nil {
			return nil, err
		}
		if n.history, err = trace.Open(filepath.Join(n.Store.Dir, "trace")); err != nil {
			return nil, err
		}
		engineConfig.Cluster = n.cluster
		n.driver.NodeTopology = n.cluster.Topology
	}
	if config.RegistrationDir != "" {
		n.registrar = kube.NewRegistrar(config.RegistrationDir, n.socket)
	}
	n.Engine = engine.New(ctx, engineConfig)
	n.metrics.statuses = n.Engine.Statuses
	n.Engine.Start()
	return n, nil
}

// Run serves until ctx ends. It does not wait for calls in progress, since the
// driver must survive being killed in the middle of one anyway.
func (n *Node) Run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	if err := n.switchParts(func() { n.started = true }); err != nil {
		return err
	}
	if n.cluster != nil {
		go func() { fail(n.cluster.Run(ctx, n.Engine.Observe)) }()
		go func() { fail(listen.HTTP(n.config.TraceAddress, n.history)) }()
	}
	if n.config.HTTPAddress != "" {
		go func() { fail(listen.HTTP(n.config.HTTPAddress, n.metrics.handler())) }()
	}
	if n.config.PeerAddress != "" {
		go func() { fail(n.servePeerPort(ctx)) }()
	}
	slog.Info("serving", "endpoint", n.socket, "node", n.config.Node, "volumes", len(n.Store.All()))
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return n.switchParts(func() { n.started = false })
}

// switchParts makes a change, and then starts or stops the socket and the
// registration to match.
func (n *Node) switchParts(change func()) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
	switch serving := n.started && !n.down; {
	case serving && n.server == nil:
		listener, err := listen.Socket(n.socket)
		if err != nil {
			return fmt.Errorf("listening on the endpoint: %w", err)
		}
		n.server = n.NewServer(nil, nil)
		csi.RegisterNodeServer(n.server, n.driver)
		go n.server.Serve(listener) //nolint:errcheck // It ends when stopped.
	case !serving && n.server != nil:
		n.server.Stop()
		n.server = nil
	}
	if n.registrar == nil {
		return nil
	}
	return n.registrar.Set(n.started && !n.unregistered)
}

// host is the node as node-wide faults see it.
type host struct{ *Node }

func (h host) Name() string             { return h.config.Node }
func (h host) AttachedVolumes() int     { return len(h.Store.AttachedVolumes()) }
func (h host) SetServing(on bool) error { return h.switchParts(func() { h.down = !on }) }

// SetRegistered returns once a withdrawal is in force, so that the status is true.
func (h host) SetRegistered(on bool) error {
	var started bool
	err := h.switchParts(func() { h.unregistered, started = !on, h.started })
	if err == nil && !on && started && h.cluster != nil {
		h.cluster.AwaitUnregistered()
	}
	return err
}

// Crash exits with the status that a Go program has after a panic.
func (host) Crash() {
	slog.Warn("exiting, as a rule on the Node asks")
	os.Exit(2)
}
