// Package explore tries the catalogue's faults on an application. It plans a scenario for
// each from the fault's declaration, and leaves playing and judging to package scenario.
package explore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// podsAtOnce is how many pods the trials that run side by side have in all, by default. A
// trial mostly waits, and two cores start this many without making any of them late.
const podsAtOnce = 12

// Options say what to explore, and how.
type Options struct {
	// Application is what every trial's scenario has, but for its steps.
	Application scenario.Scenario
	Choice      Choice
	// Destructive and NodeWide allow such faults even if they are not chosen by name.
	Destructive, NodeWide bool
	// Hold and Parallel take their defaults if they are zero.
	Hold     time.Duration
	Parallel int
	// Dir is where the scenarios are saved.
	Dir string

	// For, unless zero, is how long to draw trials at random, in place of making each once.
	For  time.Duration
	Seed int64
	// MaxBroken is the most pods whose claims one random trial may strike.
	MaxBroken int
}

type explorer struct {
	Options
	runner *scenario.Runner
	run    *report.Run
}

// Explore adds its trials to run. The error says why it could not begin.
func Explore(ctx context.Context, runner *scenario.Runner, options Options, run *report.Run) error {
	e := &explorer{options, runner, run}
	claims, size, err := e.tryWithNoFault(ctx)
	if err != nil {
		return err
	}
	sideBySide := 1
	if e.Application.OwnsNamespace() {
		sideBySide = cmp.Or(e.Parallel, max(podsAtOnce/size, 2))
	}
	if e.For == 0 {
		claims = distinct(claims)
	}
	attempts, err := e.plan(claims)
	if err != nil {
		return err
	}
	if e.For == 0 {
		return e.playEach(ctx, attempts, sideBySide)
	}
	run.Seed = &e.Seed
	runner.Progress.Println(fmt.Sprintf("Drawing trials for %s with --seed %d.", e.For, e.Seed))
	return e.playRounds(ctx, attempts, sideBySide)
}

// tryWithNoFault makes sure that the application works and its check passes. It returns its claims, and counts its pods.
func (e *explorer) tryWithNoFault(ctx context.Context) (claims []claim, size int, _ error) {
	s := e.Application
	s.Name, s.Steps = "the application with no fault", []scenario.Step{{Verb: scenario.Check}}
	trial := e.runner.Play(ctx, scenario.Job{Scenario: &s, Inspect: func(ctx context.Context, workload faulttest.Workload) (err error) {
		for _, note := range workload.PassedOver {
			e.runner.Progress.Println("Passed over: " + note)
		}
		size = len(workload.Pods)
		for _, pod := range workload.Pods { // A Deployment's pod loses its name when it is replaced.
			if i := slices.Index(s.Workload, "pod/"+pod.Name); i >= 0 && pods.OwnerOf(pod).Kind == pods.Deployment {
				e.Application.Workload[i] = pods.OwnerOf(pod).String()
			}
		}
		claims, err = survey(ctx, e.runner.Cluster.Kube, workload, s.OwnsNamespace())
		return err
	}})
	if trial.Verdict != report.Unharmed || trial.Error != "" {
		return nil, 0, errors.New(cmp.Or(trial.Error, trial.Reason))
	}
	return claims, size, nil
}

func (e *explorer) playEach(ctx context.Context, attempts []attempt, sideBySide int) error {
	var jobs []scenario.Job
	var skipped []report.Trial
	for _, a := range attempts {
		s := e.scenarioOf(a.strike(e.Hold))
		if a.skip != "" {
			skipped = append(skipped, e.skipped(scenario.Job{Scenario: s}, a.skip))
			continue
		}
		job, err := save(e.Dir, s)
		if err != nil {
			return err
		}
		jobs = append(jobs, job)
	}
	e.runner.Progress.Println(fmt.Sprintf("Running %s, %d at a time, and skipping %d. The scenarios are in %s.",
		english.Plural(len(jobs), "trial", ""), min(sideBySide, len(jobs)), len(skipped), e.Dir))
	e.runner.Progress.Expect(1 + len(jobs))

	if e.Application.OwnsNamespace() {
		slices.Reverse(jobs) // The severe ones take longest, so they start first.
		e.run.Trials = e.runner.PlayAll(ctx, jobs, sideBySide)
		slices.Reverse(e.run.Trials)
	} else {
		e.playInTurn(ctx, jobs)
	}
	e.run.Trials = append(e.run.Trials, skipped...)
	return nil
}

func (e *explorer) playInTurn(ctx context.Context, jobs []scenario.Job) {
	for _, job := range jobs {
		if e.run.Stopped != "" {
			e.run.Trials = append(e.run.Trials, e.skipped(job, "The run had stopped."))
			continue
		}
		trial := e.runner.Play(ctx, job)
		e.run.Trials = append(e.run.Trials, trial)
		e.stopIfUnsafe(trial)
	}
}

// stopIfUnsafe spares a running workload any more faults once it is not known to work.
func (e *explorer) stopIfUnsafe(trial report.Trial) {
	if !e.Application.OwnsNamespace() && (trial.Verdict == report.Broken || trial.Error != "") {
		e.run.Stopped = "the workload is not known to work after " + trial.Name()
	}
}

func save(dir string, s *scenario.Scenario) (scenario.Job, error) {
	path, err := scenario.Save(dir, s)
	if err != nil {
		return scenario.Job{}, fmt.Errorf("cannot save a trial; choose another directory with --save: %w", err)
	}
	return scenario.Job{Scenario: s, Path: path, ResetBackoff: !s.OwnsNamespace()}, nil
}

func (e *explorer) skipped(job scenario.Job, why string) report.Trial {
	trial := e.runner.Unplayed(job)
	trial.Verdict, trial.Reason = report.Skipped, why
	return trial
}
