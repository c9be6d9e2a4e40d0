package report

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
)

func TestExitCodes(t *testing.T) {
	fine := Trial{Verdict: Recovered}
	for name, c := range map[string]struct {
		run  Run
		want int
	}{
		"recovered and skipped":       {Run{Trials: []Trial{fine, {Verdict: Skipped}, {Verdict: NotFired}}}, 0},
		"unavoidable":                 {Run{Trials: []Trial{{Verdict: NeedsRestart, Unavoidable: true}}}, 0},
		"broken":                      {Run{Trials: []Trial{fine, {Verdict: Broken}}}, 2},
		"needs a restart":             {Run{Trials: []Trial{{Verdict: NeedsRestart}}}, 2},
		"a probe that missed it":      {Run{Trials: []Trial{{Verdict: NeedsRestart, Unavoidable: true, ReadyWhileFailing: true}}}, 2},
		"stopped at a finding":        {Run{Trials: []Trial{{Verdict: Broken}}, Stopped: "it is broken"}, 2},
		"broken, as expected":         {Run{Trials: []Trial{{Verdict: Broken, Expected: []Verdict{Broken}}}}, 0},
		"not as expected":             {Run{Trials: []Trial{{Verdict: Recovered, Expected: []Verdict{Unharmed}}}}, 2},
		"interrupted":                 {Run{Trials: []Trial{fine}, Stopped: "interrupt"}, 1},
		"a trial that failed to run":  {Run{Trials: []Trial{fine, {Verdict: Skipped, Error: "no setup"}}}, 1},
		"nothing was put to the test": {Run{Trials: []Trial{{Verdict: Skipped}, {Verdict: NotFired}}}, 1},
	} {
		if got := ExitCode(errors.Join(c.run.Err())); got != c.want {
			t.Errorf("%s: exit code %d for %v, want %d", name, got, c.run.Err(), c.want)
		}
	}
}

func TestTheTableIsWorstFirst(t *testing.T) {
	table := sampleRun().Table()
	for i, line := range strings.Split(table, "\n")[1 : 1+len(sampleOrder)] {
		if !strings.Contains(line, " "+sampleOrder[i]+" times=1") || strings.Contains(line, "FINDING") != (i < 2) {
			t.Errorf("row %d should be %s:\n%s", i, sampleOrder[i], table)
		}
	}
	if !strings.HasSuffix(table, "findings:\n  faultcsi run 'my trials/power-loss.yaml'\n  faultcsi run 'my trials/io-error.yaml'\n") {
		t.Errorf("the findings' commands are not at the end:\n%s", table)
	}
	if got, want := sampleRun().Summary(), "2 findings in 9 trials (3m0s): 1 broken, 1 needs-restart, 3 recovered, 1 unharmed, 1 not-fired, 2 skipped"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALongTableHasEachKindOfTrial(t *testing.T) {
	table := overnightRun().Table()
	if !strings.Contains(table, "flapping") || !strings.Contains(table, "7,801 more trials") {
		t.Errorf("the one trial of its kind, or the count of the rest, is missing:\n%s", table)
	}
}

func TestJSON(t *testing.T) {
	document, err := json.Marshal(sampleRun())
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Findings int
		Trials   []map[string]json.RawMessage
	}
	if err := json.Unmarshal(document, &got); err != nil || got.Findings != 2 {
		t.Fatalf("%d findings and %v in %s", got.Findings, err, document)
	}
	for key, want := range map[string]string{
		"fault": `"disk-full"`, "rule": `"disk-full times=1"`, "verdict": `"recovered"`, "scenario": `"my trials/disk-full.yaml"`,
		"finding": "false", "seconds": "40", "recoverySeconds": "11", "replay": `"faultcsi run 'my trials/disk-full.yaml'"`,
	} {
		if value := string(got.Trials[3][key]); value != want {
			t.Errorf("%s is %s, want %s", key, value, want)
		}
	}
	if empty, _ := json.Marshal(Run{}); !strings.Contains(string(empty), `"trials":[]`) {
		t.Errorf("a run with no trials gives %s", empty)
	}
}

func readJUnit(t *testing.T, run Run) (suite junitSuite) {
	t.Helper()
	var document strings.Builder
	if err := WriteJUnit(&document, run); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal([]byte(document.String()), &suite); err != nil {
		t.Fatalf("%v in %s", err, &document)
	}
	return suite
}

func TestJUnit(t *testing.T) {
	suite := readJUnit(t, sampleRun())
	if got, want := []int{suite.Tests, suite.Failures, suite.Errors, suite.Skipped}, []int{9, 2, 1, 2}; !slices.Equal(got, want) {
		t.Errorf("tests, failures, errors and skips are %v, want %v", got, want)
	}
	last := suite.Cases[8]
	if last.Name != "power-loss times=1 on pvc/data-db-0" || last.Failure == nil || *last.Failure != (junitMessage{"row 7 is missing", Broken}) ||
		!strings.Contains(last.Output, "Replay: faultcsi run") {
		t.Errorf("the broken trial is %+v", last)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	run := hostileRun()
	var printed, page strings.Builder
	progress := NewProgress(&printed)
	progress.Step(hostile, hostile)
	progress.Println(hostile)
	progress.Finish(hostile, run.Trials[0].String())
	if err := WriteHTML(&page, run); err != nil {
		t.Fatal(err)
	}
	junit := readJUnit(t, run).Cases[0]
	for name, text := range map[string]string{
		"progress": printed.String(), "table": run.Table(), "page": page.String(), "JUnit": junit.Name + junit.Failure.Message + junit.Output,
	} {
		if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Errorf("the %s has a control character: %q", name, text)
		}
	}
	if !strings.Contains(printed.String(), hostileShown) || !strings.Contains(junit.Failure.Message, hostileShown) {
		t.Errorf("the text is not whole in %q or %q", &printed, junit.Failure.Message)
	}
}

func TestProgressRedrawsOnlyWhatFitsTheScreen(t *testing.T) {
	var screen strings.Builder
	progress := NewProgress(&screen)
	progress.size = func() (int, int) { return 50, 4 }
	progress.Expect(7)
	for _, name := range []string{"a", "b", "c"} {
		progress.Step(name, "two\nlines"+strings.Repeat("!", 100))
	}
	screen.Reset()
	progress.Finish("a", "result")
	const erase = "\x1b[A\x1b[2K"
	lines := strings.Split(screen.String(), "\n")
	if len(lines) != 5 || lines[0] != "\r"+erase+erase+erase+"result" || len([]rune(lines[2])) != 50 || !strings.HasSuffix(lines[3], "1 of 7 done, 2 running") {
		t.Errorf("got %q", lines)
	}
}

func TestAShellReadsQuotedWordsBack(t *testing.T) {
	awkward := rapid.SampledFrom([]string{"", "'", `"`, "\n", " ", "$HOME", "`", `\`, "*", "~", "#", "=", "-", "%s", "\x1b", "\u202e", "\xff", "é", "a"})
	word := rapid.Map(rapid.SliceOfN(awkward, 0, 5), func(parts []string) string { return strings.Join(parts, "") })
	seeded.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(word, 1, 6).Draw(t, "words")
		line := ShellQuote(words...)
		got, err := exec.Command("sh", "-c", `printf '%s\0' `+line).Output()
		if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(got) != want || strings.ContainsAny(line, "\x1b\u202e") {
			t.Fatalf("%q gives %q and %v, want %q", line, got, err, want)
		}
	})
}
