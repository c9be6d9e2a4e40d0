package reproduce

import (
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestEachFaultHasAnExampleThatShowsAndHealsIt(t *testing.T) {
	shows := func(step scenario.Step) bool {
		return step.Expect != "" || slices.Contains([]string{"event", "answer", "never", "see", "health", "usage-above"}, step.Verb)
	}
	for _, fault := range faults.All() {
		example, err := Load(fault.Name)
		if err != nil {
			t.Error(err)
			continue
		}
		rules, err := faults.Parse(example.Rules())
		if err != nil || !slices.ContainsFunc(rules, func(r faults.Rule) bool { return r.Fault == fault }) {
			t.Errorf("%s: the example's rules are %q: %v", fault.Name, example.Rules(), err)
		}
		if !slices.ContainsFunc(example.Steps, shows) || !slices.ContainsFunc(example.Steps, func(s scenario.Step) bool { return s.Verb == scenario.Heal }) {
			t.Errorf("%s: the example must show the fault and heal it", fault.Name)
		}
		text, err := example.Scenario().Marshal()
		if err == nil {
			_, err = scenario.Parse(fault.Name, text)
		}
		if err != nil {
			t.Errorf("%s is no valid scenario: %v", fault.Name, err)
		}
	}
}

func TestBadStepsAreRefused(t *testing.T) {
	example, err := Load("disk-full")
	if err != nil {
		t.Fatal(err)
	}
	for _, script := range []string{"hael", "heal now", "probe", "heal\nexpect x", "probe ls\nexpect", "use"} {
		if steps, err := example.ParseSteps(strings.Split(script, "\n")...); err == nil {
			t.Errorf("%q was read as %q", script, steps)
		}
	}
}

func TestOnlyAFaultThatWasShownAndHealedPasses(t *testing.T) {
	trials := []report.Trial{
		{Title: "good", Verdict: report.Unharmed},
		{Title: "silent", Verdict: report.NotFired},
		{Title: "lost", Verdict: report.Broken, Unavoidable: true},
		{Title: "untidy", Verdict: report.Unharmed, Error: "it did not <clean up>"},
		{Title: "cut", Verdict: report.Skipped, Reason: scenario.Interrupted},
		{Title: "unfit", Verdict: report.Skipped, Reason: "It needs two nodes."},
	}
	for i, trial := range trials {
		trials[i] = judge(trial)
	}
	const failed = "not reproduced: silent, lost, untidy, cut"
	for maySkip, want := range map[bool]string{true: failed, false: failed + ", unfit"} {
		if summary, err := Summarize(trials, maySkip); err == nil || err.Error() != want || !strings.HasPrefix(summary, "1 of 6") {
			t.Errorf("got %q and %v, want %q", summary, err, want)
		}
	}
	if got := format(trials[3], "a\nb"); got != "FAIL  a; b  (0s)\n      it did not <clean up>\n\n" {
		t.Errorf("it prints %q", got)
	}
	var junit strings.Builder
	if err := report.WriteJUnit(&junit, report.Run{Trials: trials}); err != nil || !strings.Contains(junit.String(), `failures="4" errors="0" skipped="1"`) {
		t.Errorf("got %v and %s", err, &junit)
	}
}
