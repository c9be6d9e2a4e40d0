package timeline

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// fetchTimeout keeps a node that does not answer from holding up a report, or Ctrl-C.
const fetchTimeout = 20 * time.Second

// Recorder follows one namespace with four watches, and polls nothing. It dates what it
// sees by this machine's clock, as the check's results are. It is safe for concurrent use.
type Recorder struct {
	cluster *sandbox.Cluster
	stop    context.CancelFunc

	mu sync.Mutex
	// builder is nil once the recorder has stopped.
	builder *builder
}

// Record starts to follow a namespace, until Stop and whatever becomes of ctx, so that the
// clean-up after Ctrl-C is on the timeline too. What it may not read is noted as missing.
func Record(ctx context.Context, cluster *sandbox.Cluster, namespace string) *Recorder {
	// An informer logs each failed attempt, which would tear the progress lines.
	watching, stop := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.Discard()))
	r := &Recorder{cluster: cluster, stop: stop, builder: newBuilder(namespace, time.Now())}
	core := cluster.Kube.CoreV1()
	var listing sync.WaitGroup
	listing.Go(func() { follow(watching, r, "Pods", core.Pods(namespace), &corev1.Pod{}) })
	listing.Go(func() { follow(watching, r, "Events", core.Events(namespace), &corev1.Event{}) })
	listing.Go(func() {
		follow(watching, r, "Rules on claims", core.PersistentVolumeClaims(namespace), &corev1.PersistentVolumeClaim{})
	})
	listing.Go(func() { follow(watching, r, "Rules on Nodes", core.Nodes(), &corev1.Node{}) })
	listing.Wait()
	return r
}

// Step marks the start of something that the caller does.
func (r *Recorder) Step(what string) {
	r.update(func(b *builder, now time.Time) { b.Steps = append(b.Steps, Step{now, what}) })
}

// Checked notes a run of the check that has just ended, and that passed if err is nil.
func (r *Recorder) Checked(began time.Time, err error) {
	r.update(func(b *builder, now time.Time) { b.check(began, now, err) })
}

// Calls returns the CSI calls so far. Those of a node that does not answer are left out.
func (r *Recorder) Calls(ctx context.Context) []Call {
	var scratch *builder
	r.update(func(b *builder, _ time.Time) {
		scratch = newBuilder(b.Namespace, b.Start)
		maps.Copy(scratch.claims, b.claims)
	})
	if scratch == nil {
		return nil
	}
	scratch.addCalls(ctx, r.cluster.Faults)
	return scratch.Calls
}

// Stop ends the recording, and adds the CSI calls from the nodes' traces. Call it once.
func (r *Recorder) Stop(ctx context.Context) *Timeline {
	r.stop()
	r.mu.Lock()
	b := r.builder
	r.builder = nil
	r.mu.Unlock()
	b.End = time.Now()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fetchTimeout)
	defer cancel()
	b.addClusterEvents(ctx, r.cluster.Kube)
	b.announcements(slices.DeleteFunc(slices.Clone(b.Events), func(e Event) bool { return isClaim(e.Object) || isNode(e.Object) }))
	b.addCalls(ctx, r.cluster.Faults)
	return b.finish()
}

func (r *Recorder) update(change func(b *builder, now time.Time)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.builder != nil {
		change(r.builder, time.Now())
	}
}

// resource is the part of a typed client that follow needs.
type resource[List runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// follow returns once it knows how a kind's objects stand, and then reports their changes until ctx ends.
func follow[List runtime.Object](ctx context.Context, r *Recorder, what string, client resource[List], example runtime.Object) {
	listCtx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	list, err := client.List(listCtx, metav1.ListOptions{})
	if err == nil {
		err = meta.EachListItem(list, func(object runtime.Object) error {
			r.update(func(b *builder, _ time.Time) { b.found(object) })
			return nil
		})
	}
	if err != nil {
		r.update(func(b *builder, _ time.Time) { b.missing("%s are missing: %v", what, err) })
		return
	}
	changed := func(object any) { r.update(func(b *builder, now time.Time) { b.changed(object, now) }) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ObjectType: example,
		ListerWatcher: cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return client.List(ctx, options)
			},
			WatchFuncWithContext: client.Watch,
		}, r.cluster.Kube),
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    changed,
			UpdateFunc: func(_, object any) { changed(object) },
			DeleteFunc: func(object any) { r.update(func(b *builder, now time.Time) { b.deleted(object, now) }) },
		},
	})
	go informer.RunWithContext(ctx)
}

// found takes an object that was there before the start, so that its past is not news.
func (b *builder) found(object runtime.Object) {
	switch object := object.(type) {
	case *corev1.Event:
		b.occurrences[object.UID] = occurrencesOf(object)
	case *corev1.PersistentVolumeClaim:
		b.rememberDone(claimTarget(object.Name), rulesOf(object))
	case *corev1.Node:
		b.rememberDone(faulttest.Node(object.Name).String(), rulesOf(object))
	}
	b.changed(object, b.Start)
}

func (b *builder) changed(object any, now time.Time) {
	switch object := object.(type) {
	case *corev1.Pod:
		b.pod(object, now)
	case *corev1.Event:
		if inNamespace(object) {
			b.event(object, now, now)
		}
	case *corev1.PersistentVolumeClaim:
		b.volumeOf(object)
		b.status(claimTarget(object.Name), rulesOf(object), now)
	case *corev1.Node:
		b.status(faulttest.Node(object.Name).String(), rulesOf(object), now)
	}
}

func (b *builder) deleted(object any, now time.Time) {
	switch object := object.(type) {
	case cache.DeletedFinalStateUnknown:
		b.deleted(object.Obj, now)
	case *corev1.Pod:
		b.podGone(object, now)
	case *corev1.PersistentVolumeClaim:
		b.status(claimTarget(object.Name), nil, now)
	}
}
