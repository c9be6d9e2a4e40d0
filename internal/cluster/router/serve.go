package router

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/kubernetes-csi/csi-lib-utils/connection"
	"github.com/kubernetes-csi/csi-lib-utils/metrics"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/cluster/pki"
	"github.com/faultcsi/faultcsi/internal/listen"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const sweepInterval = 5 * time.Second

// Serve runs `faultcsi router` until ctx ends. It does not wait for calls in
// progress, since being killed in the middle of one must be safe anyway.
func Serve(ctx context.Context, cluster *rest.Config, endpoint, httpAddress string) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	path, err := listen.SocketPath(endpoint)
	if err != nil {
		return err
	}
	cluster = rest.CopyConfig(cluster)
	cluster.QPS = -1 // Every request stands for a sidecar's call, and those have their own limits.
	kube, kubeErr := kubernetes.NewForConfig(cluster)
	objects, objectsErr := metadata.NewForConfig(cluster)
	if err := errors.Join(kubeErr, objectsErr); err != nil {
		return err
	}
	keys := &pki.Keys{}
	go pki.FillSecret(ctx, kube)
	go keys.Follow(ctx, kube)
	r, err := New(ctx, Config{Kube: kube, Objects: objects, Peers: peer.NewClient(keys)})
	if err != nil {
		return err
	}
	listener, err := listen.Socket(path)
	if err != nil {
		return err
	}
	recorder := connection.ExtendedCSIMetricsManager{CSIMetricsManager: metrics.NewCSIMetricsManagerForPlugin(faults.DriverName)}
	server := r.NewServer(recorder.RecordMetricsServerInterceptor)
	defer server.Stop()
	go func() { fail(server.Serve(listener)) }()
	go r.Sweep(ctx, sweepInterval)
	if httpAddress != "" {
		go func() { fail(listen.HTTP(httpAddress, listen.Monitor(listen.Probe(path), recorder.GetRegistry()))) }()
	}
	slog.Info("routing", "endpoint", path)
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
