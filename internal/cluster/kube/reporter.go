package kube

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// writeInterval spares the operators that reconcile on every write to a claim.
	writeInterval = time.Second
	// settleTime lets a new rule strike first, so that the second's one write
	// says active rather than armed.
	settleTime = 50 * time.Millisecond
	writers    = 8
)

// reporter writes statuses, each at most once in a writeInterval.
type reporter struct {
	cluster *Cluster
	queue   workqueue.TypedDelayingInterface[storage.ID]
	events  record.EventRecorder

	mu      sync.Mutex
	pending map[storage.ID]func() (engine.Report, bool)
	// resting holds the volumes whose last write was too recent for another.
	resting map[storage.ID]bool
	// inline holds the last status of the volumes that have no object to bear one.
	inline map[storage.ID]faults.Status
}

func newReporter(c *Cluster) *reporter {
	// A test changes its rules far more often than client-go's usual limit allows.
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{BurstSize: 200, QPS: 1, MaxEvents: 200}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: c.client.Events("")})
	return &reporter{
		events:  broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: faults.DriverName, Host: c.node}),
		cluster: c, queue: workqueue.NewTypedDelayingQueue[storage.ID](),
		pending: map[storage.ID]func() (engine.Report, bool){}, resting: map[storage.ID]bool{}, inline: map[storage.ID]faults.Status{},
	}
}

// Report implements engine.Cluster.
func (c *Cluster) Report(id storage.ID, latest func() (engine.Report, bool)) {
	r := c.reports
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending[id] = latest
	if !r.resting[id] {
		r.queue.AddAfter(id, settleTime)
	}
}

func (r *reporter) run(ctx context.Context) {
	context.AfterFunc(ctx, r.queue.ShutDown)
	var workers sync.WaitGroup
	for range writers {
		workers.Go(func() {
			for id, closed := r.queue.Get(); !closed; id, closed = r.queue.Get() {
				r.process(ctx, id)
				r.queue.Done(id)
			}
		})
	}
	workers.Wait()
}

func (r *reporter) process(ctx context.Context, id storage.ID) {
	r.mu.Lock()
	latest := r.pending[id]
	if latest == nil || r.resting[id] {
		r.mu.Unlock()
		return
	}
	delete(r.pending, id)
	r.mu.Unlock()

	report, exists := latest()
	if report.Ref.Pod != "" {
		r.announceInline(id, report, exists)
		return
	}
	if !exists {
		return
	}
	tried, err := r.write(ctx, id, report)
	if !tried {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil && !apierrors.IsNotFound(err) {
		slog.Warn("writing the status failed", "volume", id, "error", err)
		r.pending[id] = latest
	}
	r.resting[id] = true
	time.AfterFunc(writeInterval, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.resting, id)
		r.queue.Add(id)
	})
}

// bearer returns the object that carries a status, or nil if there is none yet:
// the engine asks again when one appears.
func (r *reporter) bearer(id storage.ID, ref engine.Ref) (resource, object) {
	c := r.cluster
	if id == "" {
		return c.nodes, c.nodes.cached("", c.node)
	}
	if claim := c.claims.cached(ref.Namespace, ref.Claim); claim != nil && string(claim.GetUID()) == ref.UID {
		return c.claims, claim
	}
	if pv, ok := c.volumes.cached("", ref.PersistentVolume).(*corev1.PersistentVolume); ok && c.claims.informer.HasSynced() {
		return c.volumes, pv
	}
	return resource{}, nil
}

// write reports whether the status needed writing.
func (r *reporter) write(ctx context.Context, id storage.ID, report engine.Report) (tried bool, err error) {
	kind, bearer := r.bearer(id, report.Ref)
	if bearer == nil {
		return false, nil
	}
	status := report.Status
	text, err := json.Marshal(status)
	if err != nil {
		return true, err
	}
	old, hasStatus := bearer.GetAnnotations()[faults.StatusKey]
	inherited := status.Source == "" || status.Source == faults.FromNamespace || status.Source == faults.FromParameters
	if old == string(text) || !hasStatus && inherited && len(status.Rules) == 0 && status.Error == "" {
		return false, nil
	}
	// The UID keeps the patch off a new object of the same name.
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {UID: bearer.GetUID(), Annotations: map[string]string{faults.StatusKey: string(text)}},
	})
	if err != nil {
		return true, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	namespace := bearer.GetNamespace()
	if err := r.cluster.client.RESTClient().Patch(types.MergePatchType).NamespaceIfScoped(namespace, namespace != "").
		Resource(kind.name).Name(bearer.GetName()).Body(patch).Do(ctx).Error(); err != nil {
		return true, err
	}
	before, _ := faults.ParseStatus(old) // No status, or a spoilt one, is as good as empty.
	announce(r.events, bearer, before, status)
	return true, nil
}

func (r *reporter) announceInline(id storage.ID, report engine.Report, exists bool) {
	r.mu.Lock()
	before := r.inline[id]
	if r.inline[id] = report.Status; !exists {
		delete(r.inline, id)
	}
	r.mu.Unlock()
	ref := report.Ref
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Pod, UID: types.UID(ref.UID)}}
	announce(r.events, pod, before, report.Status)
}
