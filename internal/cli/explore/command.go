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
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// commandsAtOnce is low since a command, unlike a trial of a workload, may keep a core busy.
	commandsAtOnce = 4
	// cleanRunLimit only keeps a command that waits for input from doing so for ever.
	cleanRunLimit = time.Hour
	// faultAllowance is what a fault may add to a command's time: kubelet's deadline, its backoff, and some.
	faultAllowance = 5 * time.Minute
	// lateCallLimit is how long after the command's end a call may come, such as the detach after a pod's grace period.
	lateCallLimit = time.Minute
)

// way is one way to fail a call. Each strikes once, as a passing hiccup of the storage would.
type way struct {
	words string
	// rule has a place for the call's name.
	rule string
}

var ways = []way{
	{"fails before its work", "error rpc=%s"},
	// The CSI specification has a caller take Internal as "nothing was done", and clean nothing up.
	// That leak would be the driver's, so this one answers as a lost reply does.
	{"fails after its work", `error rpc=%s code=Unavailable message="connection reset by peer" when=after`},
	{"times out", "hang rpc=%s"},
}

// Command is a program whose CSI calls are to be failed one at a time.
type Command struct {
	Argv []string
	// Setup, unless empty, is a shell command that prepares the namespace. Its calls are not failed.
	Setup string
	// Calls are the ones to fail. With none, all are.
	Calls []faults.RPC
	// Parallel takes its default if it is zero.
	Parallel int
	// Dir is where the scenarios are saved.
	Dir string
}

// cleanRun is what the command does with no fault.
type cleanRun struct {
	points []point
	left   scenario.Allowance
	took   time.Duration
}

// Explore adds the command's trials to run. The error says why it could not begin.
func (c Command) Explore(ctx context.Context, runner *scenario.Runner, run *report.Run) error {
	clean, err := c.record(ctx, runner)
	if err != nil {
		return err
	}
	var jobs []scenario.Job
	var targets []string
	for _, way := range slices.Backward(ways) { // Timeouts take longest, so they start first.
		for _, point := range clean.points {
			job, err := save(c.Dir, c.trial(clean, point, way))
			if err != nil {
				return err
			}
			jobs, targets = append(jobs, job), append(targets, "pvc/"+point.claims)
		}
	}
	sideBySide := cmp.Or(c.Parallel, commandsAtOnce)
	runner.Progress.Println(fmt.Sprintf("It makes %s and leaves %s. Running %s, %d at a time. The scenarios are in %s.",
		english.Plural(len(clean.points), "distinct call", ""), clean.left, english.Plural(len(jobs), "trial", ""), sideBySide, c.Dir))
	runner.Progress.Expect(1 + len(jobs))
	run.Trials = runner.PlayAll(ctx, jobs, sideBySide)
	for i, target := range targets {
		run.Trials[i].Target = target // The rule itself is on the namespace, since the claim is yet to be made.
	}
	return nil
}

func (c Command) scenario(name string, steps ...scenario.Step) *scenario.Scenario {
	// Any setup gives a scenario a namespace of its own.
	return &scenario.Scenario{Name: name, Setup: cmp.Or(c.Setup, "true"), Steps: steps}
}

func (c Command) try(limit time.Duration) scenario.Step {
	return scenario.Step{Verb: scenario.Try, Argument: report.ShellQuote(c.Argv...), Timeout: limit}
}

func (c Command) record(ctx context.Context, runner *scenario.Runner) (clean cleanRun, _ error) {
	var calls []timeline.Call
	trial := runner.Play(ctx, scenario.Job{
		Scenario: c.scenario("the command with no fault", c.try(cleanRunLimit), scenario.Step{Verb: scenario.Leaves}),
		Record:   func(left scenario.Allowance, made []timeline.Call) { clean.left, calls = left, made },
	})
	if trial.Verdict != report.Unharmed || trial.Error != "" {
		return clean, fmt.Errorf("the command must succeed with no fault: %s", cmp.Or(trial.Error, trial.Reason))
	}
	all := pointsIn(calls, trial.Timeline.Namespace)
	clean.took = trial.Duration
	clean.points = slices.DeleteFunc(slices.Clone(all), func(p point) bool { return len(c.Calls) > 0 && !slices.Contains(c.Calls, p.rpc) })
	switch {
	case len(clean.points) > 0:
		for _, missing := range trial.Timeline.Missing {
			runner.Progress.Println("Warning: " + missing)
		}
		return clean, nil
	case len(all) > 0:
		return clean, fmt.Errorf("the command makes none of the calls %v, but only these: %v", c.Calls, all)
	}
	errs := []error{errors.New("the command makes no CSI call: it must use claims of faultcsi's StorageClasses, in $NAMESPACE")}
	for _, missing := range trial.Timeline.Missing {
		errs = append(errs, errors.New(missing))
	}
	return clean, errors.Join(errs...)
}

func (c Command) trial(clean cleanRun, at point, how way) *scenario.Scenario {
	rule := fmt.Sprintf(how.rule, at.rpc) + " times=1 pvc=" + faults.Quote(at.claims)
	if at.skip > 0 {
		rule += fmt.Sprintf(" skip=%d", at.skip)
	}
	return c.scenario(fmt.Sprintf("%s %s", at, how.words),
		scenario.Step{Verb: scenario.Inject, Argument: rule, Target: "namespace/" + scenario.NamespaceVariable},
		// In whole multiples, so that the next run saves the same file.
		c.try((3*clean.took).Truncate(faultAllowance)+2*faultAllowance),
		scenario.Step{Verb: scenario.Fired, Timeout: lateCallLimit},
		scenario.Step{Verb: scenario.Heal},
		scenario.Step{Verb: scenario.Leaves, Argument: clean.left.String()},
	)
}
