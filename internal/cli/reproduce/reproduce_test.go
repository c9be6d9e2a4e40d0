package reproduce

import (
	"encoding/xml"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestEachFaultHasAnExampleThatShowsAndHealsIt(t *testing.T) {
	showing := []string{"symptom", "event", "answer", "never", "see", "health", "probe", "usage-above"}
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
		if !slices.ContainsFunc(showing, example.hasStep) || !example.hasStep("heal") {
			t.Errorf("%s: the example must show the fault and heal it", fault.Name)
		}
		for _, step := range example.Steps {
			if (step.Verb == "symptom" || step.Verb == "probe") && step.Expected+fault.Symptom.Text == "" {
				t.Errorf("%s: %q has no text to look for", fault.Name, step)
			}
			if _, err := example.Object(step.Argument); step.Verb == "create" && err != nil {
				t.Errorf("%s: %v", fault.Name, err)
			}
		}
	}
}

func TestBadStepsAreRefused(t *testing.T) {
	for _, script := range []string{"hael", "heal now", "probe", "heal\nexpect x", "probe ls\nexpect"} {
		if steps, err := ParseSteps(strings.Split(script, "\n")...); err == nil {
			t.Errorf("%q was read as %q", script, steps)
		}
	}
}

func TestShows(t *testing.T) {
	for symptom, want := range map[string]bool{"b c": true, "a…d": true, "d…a": false, "c…c": false, "x": false} {
		if Shows("a b c d", symptom) != want {
			t.Errorf("Shows(%q) is not %t", symptom, want)
		}
	}
}

var results = []Result{
	{Fault: "good", Rules: "good", Findings: []string{"desc = <\"a\" & \x00>"}},
	{Fault: "bad", Rules: "bad", Err: errors.New("it did not <heal>")},
	{Fault: "unfit", Rules: "unfit", Skipped: &UnsuitableError{Needs: "two nodes"}},
}

func TestASkipFailsOnlyAFaultThatWasAskedFor(t *testing.T) {
	for maySkip, want := range map[bool]string{true: "not reproduced: bad", false: "not reproduced: bad, unfit"} {
		if summary, err := Summarize(results, maySkip); err == nil || err.Error() != want || !strings.HasPrefix(summary, "1 of 3") {
			t.Errorf("got %q and %v, want %q", summary, err, want)
		}
	}
}

func TestJUnitKeepsMessagesAsText(t *testing.T) {
	var document strings.Builder
	if err := WriteJUnit(&document, results, time.Second); err != nil {
		t.Fatal(err)
	}
	var suite junitSuite
	if err := xml.Unmarshal([]byte(document.String()), &suite); err != nil {
		t.Fatal(err)
	}
	if suite.Tests != 3 || suite.Failures != 1 || suite.Skipped != 1 ||
		!strings.HasPrefix(suite.Cases[0].Output, `desc = <"a" & `) || suite.Cases[1].Failure.Message != "it did not <heal>" {
		t.Errorf("got %s", document.String())
	}
}

func TestProgressIsDrawnOnlyOnATerminalAndErasedAfterwards(t *testing.T) {
	play := func(terminal bool) string {
		var out strings.Builder
		printer := NewPrinter(&out, terminal)
		printer.Stepped("bad", "start")
		printer.Stepped("bad", "heal")
		printer.Finished(results[1])
		return out.String()
	}
	const verdict = "FAIL  bad  (0s)\n      it did not <heal>\n\n"
	if got := play(false); got != verdict {
		t.Errorf("a log got %q", got)
	}
	if got := play(true); !strings.Contains(got, "heal\n") || strings.Count(got, "\x1b[A") != 2 || !strings.HasSuffix(got, verdict) {
		t.Errorf("a terminal got %q", got)
	}
}
