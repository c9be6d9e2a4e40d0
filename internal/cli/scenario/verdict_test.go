package scenario

import (
	"errors"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/report"
)

func TestVerdicts(t *testing.T) {
	no := errors.New("no")
	stopped, silent := &unhealthyError{cause: no}, &unhealthyError{cause: no, allReady: true}
	for name, c := range map[string]struct {
		outcome outcome
		want    report.Verdict
		finding bool
	}{
		"nothing noticed":                   {outcome{}, report.Unharmed, false},
		"back by itself":                    {outcome{harmed: true}, report.Recovered, false},
		"back, but the probe never knew":    {outcome{harmed: true, misled: time.Minute, failure: no}, report.Recovered, true},
		"harmed only by the provocation":    {outcome{harmed: true, unfired: []string{"x"}}, report.NotFired, false},
		"the volume needed a new pod":       {outcome{remedy: &remedy{what: newPod}}, report.NeedsRestart, false},
		"the application needed a new pod":  {outcome{remedy: &remedy{what: newPod, stuck: no}}, report.NeedsRestart, true},
		"it never came back":                {outcome{broken: stopped, remedy: &remedy{what: newPod}}, report.Broken, true},
		"it came through destroyed data":    {outcome{destroyer: "corrupt-file", harmed: true}, report.Recovered, false},
		"it refused destroyed data":         {outcome{destroyer: "corrupt-file", broken: stopped}, report.Broken, false},
		"it served destroyed data":          {outcome{destroyer: "corrupt-file", broken: silent}, report.Broken, true},
		"Kubernetes did not do its part":    {outcome{harmed: true, trouble: no}, report.Skipped, false},
		"Ctrl-C came while the check fails": {outcome{interrupted: true, harmed: true, misled: time.Minute}, report.Skipped, false},
	} {
		var trial report.Trial
		if c.outcome.judge(&trial); trial.Verdict != c.want || trial.Finding() != c.finding {
			t.Errorf("%s: got %s", name, trial)
		}
	}
}
