package router

import (
	"context"
	"sync"

	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// jobs runs the router's own work, one job at a time for each record. A job
// outlives its caller, so that a long move is not cut off by the attacher's
// deadline. Safety does not rest on this: epochs and compare-and-swap hold even
// between two routers.
type jobs struct {
	lifetime context.Context

	mu      sync.Mutex
	running map[peer.Ref]*job
}

type job struct {
	purpose string
	done    chan struct{}
	err     error
}

func newJobs(lifetime context.Context) *jobs {
	return &jobs{lifetime: lifetime, running: map[peer.Ref]*job{}}
}

// run does work once no other job has the record. If a job with the same purpose is under way, its result stands.
func (js *jobs) run(ctx context.Context, ref peer.Ref, purpose string, work func(context.Context) error) error {
	for {
		current := js.start(ref, purpose, work)
		if err := current.wait(ctx); err != nil {
			return err
		}
		if current.purpose == purpose {
			return current.err
		}
	}
}

// start begins work unless another job has the record, and returns the job that has it now.
func (js *jobs) start(ref peer.Ref, purpose string, work func(context.Context) error) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if current := js.running[ref]; current != nil {
		return current
	}
	started := &job{purpose: purpose, done: make(chan struct{})}
	js.running[ref] = started
	go func() {
		started.err = work(js.lifetime)
		js.mu.Lock()
		delete(js.running, ref)
		js.mu.Unlock()
		close(started.done)
	}()
	return started
}

// wait returns when the job that has the record, if any, has ended.
func (js *jobs) wait(ctx context.Context, ref peer.Ref) error {
	js.mu.Lock()
	current := js.running[ref]
	js.mu.Unlock()
	if current == nil {
		return nil
	}
	return current.wait(ctx)
}

func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
