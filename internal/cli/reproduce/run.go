package reproduce

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// sideBySide keeps a small cluster quick enough that kubelet's backoff stays short.
	sideBySide     = 8
	cleanupTimeout = 3 * time.Minute
)

// Result is how one example went.
type Result struct {
	Fault    string
	Rules    string
	Findings []string
	Duration time.Duration
	// Skipped is set if the cluster lacks something that the example needs.
	Skipped *UnsuitableError
	// Err is set if the fault did not show or heal, or something was left behind.
	Err error
}

// Observer follows a run. Its methods are called from several goroutines.
type Observer interface {
	Stepped(fault, step string)
	Finished(Result)
}

// Run plays the examples side by side, and then each node-wide one by itself.
// It cleans up even if ctx is cancelled.
func Run(ctx context.Context, cluster *sandbox.Cluster, examples []*Example, observer Observer) []Result {
	results := make([]Result, len(examples))
	var running errgroup.Group
	running.SetLimit(sideBySide)
	for i, example := range examples {
		if example.Fault.Scope != faults.WholeNode {
			running.Go(func() error {
				results[i] = runOne(ctx, cluster, example, observer)
				return nil
			})
		}
	}
	_ = running.Wait() // Failures are in the results.
	for i, example := range examples {
		if example.Fault.Scope == faults.WholeNode {
			results[i] = runOne(ctx, cluster, example, observer)
		}
	}
	return results
}

func runOne(ctx context.Context, cluster *sandbox.Cluster, example *Example, observer Observer) (result Result) {
	result = Result{Fault: example.Fault.Name, Rules: example.Rules()}
	if ctx.Err() != nil {
		result.Err = fmt.Errorf("not started: %w", context.Cause(ctx))
		return result
	}
	defer func(start time.Time) {
		result.Duration = time.Since(start)
		observer.Finished(result)
	}(time.Now())

	observer.Stepped(result.Fault, "start")
	box, err := cluster.Open(ctx, "faultcsi-"+result.Fault)
	if box == nil {
		result.Err = err
		return result
	}
	player := NewPlayer(box, example)
	if err == nil {
		err = play(ctx, player, observer)
	}
	result.Findings = player.Findings

	cleanupCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	switch unsuitable, skipped := errors.AsType[*UnsuitableError](err); {
	case skipped:
		result.Skipped = unsuitable
	case err != nil && ctx.Err() != nil:
		result.Err = fmt.Errorf("stopped: %w", context.Cause(ctx))
	case err != nil:
		result.Err = errors.Join(err, box.Explain(cleanupCtx))
	}
	observer.Stepped(result.Fault, "clean up")
	if err := errors.Join(player.HealNode(cleanupCtx), box.Close(cleanupCtx)); err != nil {
		result.Err = errors.Join(result.Err, fmt.Errorf("clean up namespace %s: %w", box.Namespace, err))
	}
	return result
}

func play(ctx context.Context, player *Player, observer Observer) error {
	if err := player.Start(ctx); err != nil {
		return err
	}
	for _, step := range player.example.Steps {
		observer.Stepped(player.example.Fault.Name, step.Verb)
		if err := player.Do(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

// Summarize counts the results. Its error names the faults that were not shown
// and healed, leaving out the skipped ones if maySkip is set.
func Summarize(results []Result, maySkip bool) (string, error) {
	var failed, skipped []string
	for _, result := range results {
		if result.Err != nil {
			failed = append(failed, result.Fault)
		} else if result.Skipped != nil {
			skipped = append(skipped, result.Fault)
		}
	}
	summary := fmt.Sprintf("%d of %d faults shown and healed", len(results)-len(failed)-len(skipped), len(results))
	if len(skipped) > 0 {
		summary += fmt.Sprintf(", %d skipped,", len(skipped))
	}
	if !maySkip {
		failed = append(failed, skipped...)
	}
	if len(failed) > 0 {
		return summary, fmt.Errorf("not reproduced: %s", strings.Join(failed, ", "))
	}
	return summary, nil
}
