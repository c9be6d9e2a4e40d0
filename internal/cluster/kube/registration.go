package kube

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/faultcsi/faultcsi/internal/listen"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Registrar makes the driver known to kubelet, which watches a directory for
// sockets and asks each what it is.
type Registrar struct {
	registration.UnimplementedRegistrationServer
	path, endpoint string

	mu     sync.Mutex
	server *grpc.Server
}

// NewRegistrar returns the registrar of the driver whose socket is at endpoint.
func NewRegistrar(dir, endpoint string) *Registrar {
	return &Registrar{path: filepath.Join(dir, faults.DriverName+"-reg.sock"), endpoint: endpoint}
}

// Set registers the driver, or withdraws it.
func (r *Registrar) Set(registered bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if registered && r.server != nil {
		return nil
	}
	return r.reset(registered)
}

func (r *Registrar) reset(registered bool) error {
	if r.server != nil {
		r.server.Stop()
		r.server = nil
	}
	if !registered {
		return listen.RemoveSocket(r.path)
	}
	listener, err := listen.Socket(r.path)
	if err != nil {
		return err
	}
	r.server = grpc.NewServer()
	registration.RegisterRegistrationServer(r.server, r)
	go r.server.Serve(listener) //nolint:errcheck // It ends when stopped.
	return nil
}

// AwaitUnregistered waits until kubelet, which looks once a second, has seen that
// the driver has withdrawn. It gives up on a kubelet or API server that is away.
func (c *Cluster) AwaitUnregistered() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*apiTimeout)
	defer cancel()
	err := poll.Until(ctx, "kubelet to drop the driver", func() error {
		node, err := c.csiNodes.Get(ctx, c.node, metav1.GetOptions{})
		if err == nil && names.HasDriver(node) {
			return errors.New("its CSINode still lists it")
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
	if err != nil {
		slog.Warn("kubelet may still have the driver registered", "error", err)
	}
}

// GetInfo implements registration.RegistrationServer.
func (r *Registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{
		Type: registration.CSIPlugin, Name: faults.DriverName, Endpoint: r.endpoint, SupportedVersions: []string{"1.0.0"},
	}, nil
}

// NotifyRegistrationStatus implements registration.RegistrationServer. After a
// failure, a new socket makes kubelet start over.
func (r *Registrar) NotifyRegistrationStatus(_ context.Context, status *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		slog.Info("registered with kubelet")
		return &registration.RegistrationStatusResponse{}, nil
	}
	slog.Warn("kubelet refused the registration", "error", status.GetError())
	time.AfterFunc(time.Second, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err := r.reset(r.server != nil); err != nil {
			slog.Error("registering again failed", "error", err)
		}
	})
	return &registration.RegistrationStatusResponse{}, nil
}
