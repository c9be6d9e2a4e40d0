package reproduce

import (
	"encoding/xml"
	"io"
	"strings"
	"time"
)

type junitSuite struct {
	XMLName  xml.Name    `xml:"testsuite"`
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Skipped  int         `xml:"skipped,attr"`
	Seconds  float64     `xml:"time,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
}

// WriteJUnit writes results in the XML form that CI systems read.
func WriteJUnit(w io.Writer, results []Result, elapsed time.Duration) error {
	seconds := func(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
	suite := junitSuite{Name: "faultcsi reproduce", Tests: len(results), Seconds: seconds(elapsed)}
	for _, result := range results {
		c := junitCase{Name: result.Fault, Class: "faultcsi", Seconds: seconds(result.Duration), Output: strings.Join(result.Findings, "\n")}
		switch {
		case result.Err != nil:
			c.Failure = &junitMessage{result.Err.Error()}
			suite.Failures++
		case result.Skipped != nil:
			c.Skipped = &junitMessage{result.Skipped.Error()}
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
