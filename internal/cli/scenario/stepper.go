package scenario

import (
	"context"
	"io"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
)

// Stepper takes steps one at a time, for a test that looks at the nodes between them.
// It gives no verdict, and leaves the cleaning up to the sandbox's owner.
type Stepper struct{ player *player }

// Begin sets a scenario up in a sandbox, and takes none of its steps. The stepper works until ctx ends.
func Begin(ctx context.Context, box *sandbox.Sandbox, s *Scenario) (*Stepper, error) {
	watch, err := watchPods(ctx, box.Kube, box.Namespace, nil)
	if err != nil {
		return nil, err
	}
	p := &player{
		runner: &Runner{Cluster: box.Cluster, Progress: report.NewProgress(io.Discard)},
		job:    Job{Scenario: s}, box: box, life: ctx, watch: watch, monitor: &monitor{app: watch, patience: DefaultPatience},
	}
	return &Stepper{p}, p.do(ctx, Step{Verb: Setup})
}

// Do takes one step.
func (s *Stepper) Do(ctx context.Context, step Step) error { return s.player.do(ctx, step) }
