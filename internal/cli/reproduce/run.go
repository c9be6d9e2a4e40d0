package reproduce

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

// sideBySide keeps a small cluster quick enough that kubelet's backoff stays short.
const sideBySide = 8

// Run plays the examples side by side, and then each node-wide one by itself. It cleans
// up even if ctx is cancelled. A trial is recovered if its fault was shown and healed,
// skipped if the cluster lacks something for it, and else broken.
func Run(ctx context.Context, runner *scenario.Runner, examples []*Example) []report.Trial {
	jobs, rules := make([]scenario.Job, len(examples)), map[string]string{}
	for i, example := range examples {
		jobs[i], rules[example.Fault.Name] = scenario.Job{Scenario: example.Scenario()}, example.Rules()
	}
	runner.Format = func(trial report.Trial) string { return format(judge(trial), rules[trial.Title]) }
	runner.Progress.Expect(len(jobs))
	trials := runner.PlayAll(ctx, jobs, sideBySide)
	for i, trial := range trials {
		trials[i] = judge(trial)
	}
	return trials
}

// judge turns a verdict on an application into one on an example.
func judge(trial report.Trial) report.Trial {
	switch {
	case trial.Error == "" && trial.Verdict == report.Skipped && trial.Reason != scenario.Interrupted:
	case trial.Error == "" && (trial.Verdict == report.Unharmed || trial.Verdict == report.Recovered):
		trial.Verdict = report.Recovered
	default:
		why := strings.TrimSpace(trial.Reason + "\n" + trial.Error)
		trial.Verdict, trial.Reason, trial.Error, trial.Unavoidable = report.Broken, why+warnings(trial), "", false
	}
	return trial
}

// warnings are what Kubernetes said, to go with a failure.
func warnings(trial report.Trial) string {
	var text strings.Builder
	for _, event := range cmp.Or(trial.Timeline, &timeline.Timeline{}).Events {
		if event.Type == corev1.EventTypeWarning {
			fmt.Fprintf(&text, "\n%s: %s: %s", event.Object, event.Reason, event.Message)
		}
	}
	return text.String()
}

// format gives the verdict, with what the steps saw indented below it.
func format(trial report.Trial, rules string) string {
	verdict := map[report.Verdict]string{report.Recovered: "ok", report.Skipped: "skip", report.Broken: "FAIL"}[trial.Verdict]
	var text strings.Builder
	fmt.Fprintf(&text, "%-5s %s  (%s)\n", verdict, strings.ReplaceAll(rules, "\n", "; "), trial.Duration.Round(100*time.Millisecond))
	for _, line := range slices.Concat(trial.Notes, trial.Remarks()) {
		fmt.Fprintf(&text, "      %s\n", strings.ReplaceAll(line, "\n", "\n        "))
	}
	return text.String() + "\n"
}

// Summarize counts what Run returns. Its error names the faults that were not shown
// and healed, leaving out the skipped ones if maySkip is set.
func Summarize(trials []report.Trial, maySkip bool) (string, error) {
	names := map[report.Verdict][]string{}
	for _, trial := range trials {
		names[trial.Verdict] = append(names[trial.Verdict], trial.Title)
	}
	failed, skipped := names[report.Broken], names[report.Skipped]
	summary := fmt.Sprintf("%d of %d faults shown and healed", len(names[report.Recovered]), len(trials))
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
