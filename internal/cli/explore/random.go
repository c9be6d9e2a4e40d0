package explore

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	mostOverlaps = 2
	longestHold  = 10 // seconds
	// mostErrors ends a long run on a cluster that has stopped working.
	mostErrors = 10
	// keptTimelines bounds the report of a long run. Later rounds keep theirs only if they went wrong.
	keptTimelines = 100
)

// drawable returns the attempts that stay within the limit on broken replicas.
func (o Options) drawable(attempts []attempt) []attempt {
	return slices.DeleteFunc(slices.Clone(attempts), func(a attempt) bool {
		return a.skip != "" || a.onNode || len(a.claim.pods) > o.MaxBroken
	})
}

// draw returns a round, which depends on nothing but the attempts, the seed and its number.
func (o Options) draw(attempts []attempt, round int) *scenario.Scenario {
	random := rand.New(rand.NewPCG(uint64(o.Seed), uint64(round)))
	drawn := []attempt{attempts[random.IntN(len(attempts))]}
	for range mostOverlaps {
		fitting := slices.DeleteFunc(slices.Clone(attempts), func(a attempt) bool { return !o.overlaps(a, drawn) })
		if len(fitting) == 0 || random.IntN(2) == 0 {
			break
		}
		drawn = append(drawn, fitting[random.IntN(len(fitting))])
	}
	// The first that was drawn strikes last, since it alone may take its pod away.
	var strikes []scenario.Step
	for _, a := range slices.Backward(drawn) {
		if _, seeded := a.rule.Value("seed"); a.rule.Random() && !seeded {
			a.rule, _ = faults.ParseStored(fmt.Sprintf("%s seed=%d", a.rule, random.IntN(1e9))) // Every rule takes a seed.
		}
		hold := o.Hold
		if hold == 0 {
			hold = time.Duration(1+random.IntN(longestHold)) * time.Second
		}
		strikes = append(strikes, a.strike(hold)...)
	}
	s := o.scenarioOf(strikes)
	s.Name = fmt.Sprintf("round %d: %s", round, s.Describe().Rule)
	return s
}

// overlaps reports whether an attempt may be in force while those that were drawn are made.
func (o Options) overlaps(a attempt, drawn []attempt) bool {
	last := drawn[0]
	shares := func(other attempt) bool {
		return slices.ContainsFunc(a.claim.pods, func(pod string) bool { return slices.Contains(other.claim.pods, pod) })
	}
	broken := slices.Clone(a.claim.pods)
	for _, other := range drawn {
		broken = append(broken, other.claim.pods...)
	}
	switch {
	case len(a.provocation()) > 0 || a.Then != "" || a.rule.Fault.Once || last.Provoked == faults.ByNewClaim:
		return false
	case len(last.provocation()) > 0 && shares(last): // It might keep the pod from ever ending.
		return false
	case slices.ContainsFunc(drawn, func(other attempt) bool { return other.rule.Fault == a.rule.Fault && shares(other) }):
		return false
	}
	return len(slices.Compact(slices.Sorted(slices.Values(broken)))) <= o.MaxBroken
}

// playRounds starts rounds until the time is up, and lets those that have begun finish.
func (e *explorer) playRounds(ctx context.Context, attempts []attempt, sideBySide int) error {
	if attempts = e.drawable(attempts); len(attempts) == 0 {
		return fmt.Errorf("none of the faults can strike a claim here and break at most %d of the pods: see --faults and --max-broken", e.MaxBroken)
	}
	deadline := time.Now().Add(e.For)
	var mu sync.Mutex // guards the run, and troubles
	troubles := 0
	next := func() (job scenario.Job, round int) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil || e.run.Stopped != "" || len(e.run.Trials) > 0 && time.Now().After(deadline) {
			return job, 0
		}
		round = len(e.run.Trials) + 1
		job, err := save(e.Dir, e.draw(attempts, round))
		if err != nil {
			e.run.Stopped = err.Error()
			return job, 0
		}
		e.run.Trials = append(e.run.Trials, report.Trial{})
		return job, round
	}
	var workers sync.WaitGroup
	for range sideBySide {
		workers.Go(func() {
			for job, round := next(); round > 0; job, round = next() {
				trial := e.runner.Play(ctx, job)
				if round > keptTimelines && !trial.Finding() && trial.Error == "" {
					trial.Timeline = nil
				}
				mu.Lock()
				e.run.Trials[round-1] = trial
				e.stopIfUnsafe(trial)
				if trial.Error != "" {
					troubles++
				}
				if troubles >= mostErrors {
					e.run.Stopped = fmt.Sprintf("%d rounds could not be carried out", troubles)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	return nil
}
