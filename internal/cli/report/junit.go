package report

import (
	"cmp"
	"encoding/xml"
	"io"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/internal/cli/terminal"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Seconds  float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Error   *junitMessage `xml:"error"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string  `xml:"message,attr"`
	Type    Verdict `xml:"type,attr,omitempty"`
}

// WriteJUnit writes a run in the XML form that CI systems read. A finding is a failure,
// and a trial whose fault did not fire is skipped, since it has not passed.
func WriteJUnit(w io.Writer, run Run) error {
	// XML has no way to write most control characters, so they are spelled out.
	suite := junitSuite{Name: terminal.Escape(run.Title), Tests: len(run.Trials), Seconds: seconds(run.Duration)}
	for _, t := range run.Trials {
		c := junitCase{Name: terminal.Escape(t.Name()), Class: "faultcsi", Seconds: seconds(t.Duration)}
		why := &junitMessage{Message: terminal.Escape(cmp.Or(strings.Join(t.Remarks(), "\n"), t.Verdict.Meaning()))}
		output := slices.Concat([]string{t.label()}, t.Remarks(), t.Notes)
		if len(t.Replay) > 0 {
			output = append(output, "Replay: "+ShellQuote(t.Replay...))
		}
		c.Output = terminal.Escape(strings.Join(output, "\n"))
		switch {
		case t.Finding():
			c.Failure, why.Type = why, t.Verdict
			suite.Failures++
		case t.Error != "":
			c.Error = why
			suite.Errors++
		case t.Verdict == Skipped || t.Verdict == NotFired:
			c.Skipped = why
			suite.Skipped++
		}
		suite.Cases = append(suite.Cases, c)
	}
	document, err := xml.MarshalIndent(suite, "", "  ")
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, xml.Header+string(document)+"\n")
	return err
}
