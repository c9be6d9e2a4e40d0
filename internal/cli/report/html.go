package report

import (
	"bytes"
	"embed"
	"html/template"
	"io"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
	"github.com/faultcsi/faultcsi/internal/names"
)

// A night's run has thousands of trials. These limits keep its page to a size that a
// browser opens at once, and that can be sent to a colleague. The JSON has no limits.
const (
	drawnTrials = 300
	pageEntries = 15_000 // lines of the trials' logs, in all
	trialText   = 4000   // characters of a remark or note
	rowText     = 200    // characters of the one remark in a table's row
)

//go:embed page.html page.css
var pageFiles embed.FS

type page struct {
	Run
	Headline, Version string
	HasFindings       bool
	Tallies           []tally
	// Drawn trials have a section each, and the rest only a row.
	Drawn, Rest []section
}

// section is a trial as the page shows it.
type section struct {
	Trial
	Number   int
	Subject  string
	Recovery string
	Chart    *chart
	Log      log
}

// WriteHTML writes a run as one page that has no script and loads nothing.
func WriteHTML(w io.Writer, run Run) error {
	layout, err := template.New("page.html").Funcs(template.FuncMap{
		"brief": Brief,
		"shell": func(words []string) string { return ShellQuote(words...) },
		"date":  func(t time.Time) string { return t.Local().Format("2 Jan 2006, 15:04:05 MST") },
		"long":  func(text string) string { return clip(text, trialText) },
		"short": func(text string) string { return clip(text, rowText) },
	}).ParseFS(pageFiles, "*")
	if err != nil {
		return err
	}
	var text bytes.Buffer
	if err := layout.Execute(&text, newPage(run)); err != nil {
		return err
	}
	// A browser would hide control characters, and they would act on the terminal of whoever prints the file.
	_, err = io.WriteString(w, terminal.Escape(text.String()))
	return err
}

func newPage(run Run) page {
	p := page{
		Run: run, Headline: run.headline(), Version: names.Version,
		HasFindings: slices.ContainsFunc(run.Trials, Trial.Finding), Tallies: run.tallies(),
	}
	drawn, rest := variety(run.sorted(), drawnTrials)
	for i, trial := range drawn {
		s := section{Trial: trial, Number: i + 1, Subject: trial.subject(), Recovery: trial.recovery()}
		if trial.Timeline != nil {
			lanes := lanesOf(trial.Timeline)
			s.Chart, s.Log = newChart(trial.Timeline, lanes), newLog(trial.Timeline, lanes, pageEntries/len(drawn))
		}
		p.Drawn = append(p.Drawn, s)
	}
	for _, trial := range rest {
		p.Rest = append(p.Rest, section{Trial: trial, Subject: trial.subject(), Recovery: trial.recovery()})
	}
	return p
}
