// Package report presents the results of trials: as they come on the terminal, and at the
// end as a table, JSON, JUnit, a web page and an exit code. Rules, messages and a check's
// output are other people's text, and stay text in each of these.
package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

// Verdict is how an application came out of a trial.
type Verdict string

// The verdicts.
const (
	Broken       Verdict = "broken"
	NeedsRestart Verdict = "needs-restart"
	Recovered    Verdict = "recovered"
	Unharmed     Verdict = "unharmed"
	NotFired     Verdict = "not-fired"
	Skipped      Verdict = "skipped"
)

var worstFirst = []Verdict{Broken, NeedsRestart, Recovered, Unharmed, NotFired, Skipped}

// Meaning explains the verdict to someone who did not run the trial.
func (v Verdict) Meaning() string {
	return map[Verdict]string{
		Broken:       "It did not work again after the fault was healed.",
		NeedsRestart: "It worked again only after its pod was replaced.",
		Recovered:    "It failed under the fault, and then came back by itself.",
		Unharmed:     "The fault fired, and the check kept passing.",
		NotFired:     "The fault never had its effect, so the trial proves nothing.",
		Skipped:      "The trial was not run.",
	}[v]
}

// Trial is one fault tried on one target, or one scenario.
type Trial struct {
	// Title, if set, names the trial in place of its rule and target.
	Title   string  `json:"title,omitempty"`
	Fault   string  `json:"fault"`
	Rule    string  `json:"rule"`
	Target  string  `json:"target,omitempty"`
	Verdict Verdict `json:"verdict"`
	// Expected, if set, has the verdicts that a scenario accepts. Any other is a finding.
	Expected []Verdict `json:"expected,omitempty"`
	// Reason is a sentence that says why the trial has its verdict.
	Reason string   `json:"reason,omitempty"`
	Notes  []string `json:"notes,omitempty"`
	// Unavoidable says that the fault leaves no application a better verdict.
	Unavoidable bool `json:"unavoidable,omitempty"`
	// ReadyWhileFailing says that the check failed while every pod said Ready.
	ReadyWhileFailing bool `json:"readyWhileFailing,omitempty"`
	// Error says why the trial could not be carried out, or cleaned up.
	Error string `json:"error,omitempty"`

	Start    time.Time     `json:"start,omitzero"`
	Duration time.Duration `json:"-"`
	// Recovery is the time from healing until the check passed again.
	Recovery time.Duration `json:"-"`

	// Scenario is the file that the trial was saved in, and Replay the command that plays it.
	Scenario string             `json:"scenario"`
	Replay   []string           `json:"-"`
	Timeline *timeline.Timeline `json:"timeline,omitempty"`
}

// Name tells the trial from the others of its run.
func (t Trial) Name() string {
	if t.Title != "" || t.Target == "" {
		return t.subject()
	}
	return t.subject() + " on " + t.Target
}

func (t Trial) subject() string {
	return cmp.Or(t.Title, strings.ReplaceAll(t.Rule, "\n", "; "), t.Fault)
}

// Finding reports whether the trial shows a flaw that the application's authors can fix.
func (t Trial) Finding() bool {
	if len(t.Expected) > 0 {
		return t.ReadyWhileFailing || t.isUnexpected()
	}
	return t.ReadyWhileFailing || (t.Verdict == Broken || t.Verdict == NeedsRestart) && !t.Unavoidable
}

func (t Trial) isUnexpected() bool {
	return len(t.Expected) > 0 && t.Verdict != Skipped && !slices.Contains(t.Expected, t.Verdict)
}

// Remarks are the sentences that explain the verdict, the weightiest first.
func (t Trial) Remarks() []string {
	var remarks []string
	if t.Error != "" {
		remarks = append(remarks, "Error: "+t.Error)
	}
	if t.isUnexpected() {
		remarks = append(remarks, fmt.Sprintf("The scenario expects %v.", t.Expected))
	}
	if t.ReadyWhileFailing {
		remarks = append(remarks, "The check failed while every pod said Ready.")
	}
	if t.Reason != "" {
		remarks = append(remarks, t.Reason)
	}
	return remarks
}

// label is the verdict with what qualifies it.
func (t Trial) label() string {
	switch {
	case t.Finding():
		return string(t.Verdict) + " (FINDING)"
	case t.Error != "":
		return string(t.Verdict) + " (ERROR)"
	case t.Unavoidable:
		return string(t.Verdict) + " (unavoidable)"
	}
	return string(t.Verdict)
}

// String is the verdict, with the remarks and notes indented below it.
func (t Trial) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%-13s %s  (%s)\n", t.label(), t.Name(), Brief(t.Duration))
	for _, line := range slices.Concat(t.Remarks(), t.Notes) {
		fmt.Fprintf(&text, "    %s\n", strings.ReplaceAll(strings.TrimSpace(line), "\n", "\n      "))
	}
	return text.String()
}

// MarshalJSON adds what a script would else have to work out, and gives durations in seconds.
func (t Trial) MarshalJSON() ([]byte, error) {
	type fields Trial
	return json.Marshal(struct {
		Finding  bool    `json:"finding"`
		Seconds  float64 `json:"seconds"`
		Recovery float64 `json:"recoverySeconds,omitempty"`
		Replay   string  `json:"replay,omitempty"`
		fields
	}{t.Finding(), seconds(t.Duration), seconds(t.Recovery), ShellQuote(t.Replay...), fields(t)})
}

// compare orders trials worst first: findings, then errors, then by verdict, then the slowest to recover.
func compare(a, b Trial) int {
	weight := func(t Trial) int {
		switch {
		case t.Finding():
			return 2
		case t.Error != "":
			return 1
		}
		return 0
	}
	return cmp.Or(
		cmp.Compare(weight(b), weight(a)),
		cmp.Compare(slices.Index(worstFirst, a.Verdict), slices.Index(worstFirst, b.Verdict)),
		cmp.Compare(b.Recovery, a.Recovery),
	)
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

// Brief gives a duration to as many digits as a reader cares for.
func Brief(d time.Duration) string {
	switch {
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Second:
		return d.Round(100 * time.Millisecond).String()
	}
	return fmt.Sprintf("%dms", d.Milliseconds())
}
