package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
)

// Run is all the trials of one command.
type Run struct {
	Title string `json:"title"`
	// Command is what the user typed.
	Command []string `json:"-"`
	// Seed is set for a run that drew its trials at random.
	Seed     *int64        `json:"seed,omitempty"`
	Start    time.Time     `json:"start,omitzero"`
	Duration time.Duration `json:"-"`
	// Stopped says why the run ended before its last trial, if it did.
	Stopped string  `json:"stopped,omitempty"`
	Trials  []Trial `json:"trials"`
}

// MarshalJSON keeps the trials in the order in which they were given.
func (r Run) MarshalJSON() ([]byte, error) {
	type fields Run
	if r.Trials == nil {
		r.Trials = []Trial{} // so that a script can always iterate
	}
	return json.Marshal(struct {
		Command  string  `json:"command,omitempty"`
		Seconds  float64 `json:"seconds"`
		Findings int     `json:"findings"`
		fields
	}{ShellQuote(r.Command...), seconds(r.Duration), r.count(Trial.Finding), fields(r)})
}

func (r Run) count(matches func(Trial) bool) (n int) {
	for _, trial := range r.Trials {
		if matches(trial) {
			n++
		}
	}
	return n
}

func (r Run) sorted() []Trial { return slices.SortedStableFunc(slices.Values(r.Trials), compare) }

// tally is how many trials have a verdict.
type tally struct {
	Verdict Verdict
	Trials  int
}

// tallies leaves out the verdicts that no trial has.
func (r Run) tallies() (tallies []tally) {
	for _, verdict := range worstFirst {
		if n := r.count(func(t Trial) bool { return t.Verdict == verdict }); n > 0 {
			tallies = append(tallies, tally{verdict, n})
		}
	}
	return tallies
}

func (r Run) headline() string {
	findings := "No findings"
	if n := r.count(Trial.Finding); n > 0 {
		findings = english.Plural(n, "finding", "")
	}
	return findings + " in " + english.Plural(len(r.Trials), "trial", "")
}

// Summary is one line that counts the findings and the verdicts.
func (r Run) Summary() string {
	var counts []string
	for _, t := range r.tallies() {
		counts = append(counts, fmt.Sprintf("%d %s", t.Trials, t.Verdict))
	}
	summary := fmt.Sprintf("%s (%s)", r.headline(), Brief(r.Duration))
	if len(counts) > 0 {
		summary += ": " + strings.Join(counts, ", ")
	}
	return summary
}

// FindingsError is the error of a run that did its job, and found flaws.
type FindingsError struct{ Findings int }

func (e *FindingsError) Error() string { return english.Plural(e.Findings, "finding", "") }

// Err is nil only for a run that went to its end, put the application to some test, and found nothing.
func (r Run) Err() error {
	var trouble []error
	if n := r.count(func(t Trial) bool { return t.Error != "" }); n > 0 {
		trouble = append(trouble, fmt.Errorf("%s could not be carried out", english.Plural(n, "trial", "")))
	}
	if r.Stopped != "" {
		trouble = append(trouble, errors.New("stopped early: "+r.Stopped))
	}
	if n := r.count(Trial.Finding); n > 0 {
		return errors.Join(append([]error{&FindingsError{n}}, trouble...)...)
	}
	if len(trouble) == 0 && r.count(func(t Trial) bool { return t.Verdict != Skipped && t.Verdict != NotFired }) == 0 {
		return errors.New("no fault fired, so nothing was tested")
	}
	return errors.Join(trouble...)
}

// ExitCode lets a script tell a flaw in the application (2) from a command that failed (1).
func ExitCode(err error) int {
	if _, found := errors.AsType[*FindingsError](err); found {
		return 2
	} else if err != nil {
		return 1
	}
	return 0
}
