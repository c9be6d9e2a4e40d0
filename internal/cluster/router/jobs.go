package router

import (
	"context"
	"sync"

	"google.golang.org/grpc/status"
)

// jobs runs the router's own work, one job at a time for each record. A job
// outlives its caller, so that a long move is not cut off by the attacher's
// deadline. Safety does not rest on this: epochs and compare-and-swap hold even
// between two routers.
type jobs struct {
	lifetime context.Context

	mu      sync.Mutex
	running map[string]*job
}

type job struct {
	purpose string
	done    chan struct{}
	err     error
}

func newJobs(lifetime context.Context) *jobs {
	return &jobs{lifetime: lifetime, running: map[string]*job{}}
}

// run does work once no other job has the ID. If a job with the same purpose is under way, its result stands.
func (js *jobs) run(ctx context.Context, id, purpose string, work func(context.Context) error) error {
	for {
		current := js.start(id, purpose, work)
		if err := current.wait(ctx); err != nil {
			return err
		}
		if current.purpose == purpose {
			return current.err
		}
	}
}

// start begins work unless another job has the ID, and returns the job that has it now.
func (js *jobs) start(id, purpose string, work func(context.Context) error) *job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if current := js.running[id]; current != nil {
		return current
	}
	started := &job{purpose: purpose, done: make(chan struct{})}
	js.running[id] = started
	go func() {
		started.err = work(js.lifetime)
		js.mu.Lock()
		delete(js.running, id)
		js.mu.Unlock()
		close(started.done)
	}()
	return started
}

// wait returns when the job that has the ID, if any, has ended.
func (js *jobs) wait(ctx context.Context, id string) error {
	js.mu.Lock()
	current := js.running[id]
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
