package listen

import (
	"context"
	"net/http"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// checkTimeout is just short of the liveness probe's own, so that its failure has a reason.
const checkTimeout = 8 * time.Second

// Check says why a process should be restarted. It may hang if the process does.
type Check func(context.Context) error

// Monitor answers /healthz and /metrics.
func Monitor(check Check, metrics ...prometheus.Gatherer) http.Handler {
	health := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers(metrics), promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", http.TimeoutHandler(health, checkTimeout, "the check did not finish: the process is wedged\n"))
	return mux
}

// Probe is the Check that calls a CSI socket over a new connection, as kubelet would.
func Probe(socket string) Check {
	return func(ctx context.Context) error {
		conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = csi.NewIdentityClient(conn).Probe(ctx, &csi.ProbeRequest{})
		return err
	}
}

// HTTP serves a handler, and returns only on failure.
func HTTP(address string, handler http.Handler) error {
	return (&http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe()
}
