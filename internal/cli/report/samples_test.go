package report

import (
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// hostile would be markup in HTML and XML, a command to a terminal, and code to a shell.
const hostile = `</title></pre><script>document.title='ran'</script><img src=missing.png>" onfocus="x' ]]> &amp; {{.}} $(exit 3)` + "\x1b[2J\x00\r\u009b\xff"

// hostileShown is how a reader must see it.
const hostileShown = `</title></pre><script>document.title='ran'</script><img src=missing.png>" onfocus="x' ]]> &amp; {{.}} $(exit 3)\u001b[2J`

var epoch = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return epoch.Add(time.Duration(seconds * float64(time.Second))) }

// sampleTimeline lasts 40 seconds. Its fault fires after 10, and ends after 20. Every text in it is text.
func sampleTimeline(text string) *timeline.Timeline {
	event := func(when float64, kind string) timeline.Event {
		return timeline.Event{Time: at(when), Event: faulttest.Event{Last: at(when), Object: text, Type: kind, Reason: text, Message: text, Count: 1}}
	}
	call := func(when float64, code codes.Code) timeline.Call {
		return timeline.Call{Target: text, Call: faulttest.Call{
			Start: at(when), Duration: 20 * time.Millisecond, Node: text, RPC: faults.NodeStageVolume, Code: code, Message: text, Finished: true,
		}}
	}
	return &timeline.Timeline{
		Namespace: text, Start: at(0), End: at(40),
		Steps:  []timeline.Step{{Time: at(0), What: text}, {Time: at(8), What: "inject"}, {Time: at(20), What: "heal"}, {Time: at(40), What: "a step that takes no time"}},
		Faults: []timeline.Fault{{Target: text, Rule: text, Set: at(8), Fired: at(10), Ended: at(20)}},
		Checks: []timeline.Check{
			{Start: at(0), End: at(10), Runs: 10, Passed: true}, {Start: at(11), End: at(30), Runs: 19, Output: text}, {Start: at(31), End: at(40), Runs: 9, Passed: true},
		},
		Readiness: []timeline.Readiness{
			{Pod: text, Start: at(0), End: at(22), State: timeline.Ready}, {Pod: text, Start: at(22), End: at(25), State: timeline.Terminating},
			{Pod: text, Start: at(25), End: at(30), State: timeline.NotReady, Reason: text}, {Pod: text, Start: at(30), End: at(40), State: timeline.Ready},
		},
		Restarts: []timeline.Restart{{Time: at(27), Pod: text, Container: text, Reason: text}},
		Events:   []timeline.Event{event(10, "Normal"), event(26, "Warning")},
		Calls:    []timeline.Call{call(25, codes.Internal), call(27, codes.OK)},
		Missing:  []string{text},
	}
}

// sampleRun has a trial of each kind, in no order.
func sampleRun() Run {
	trial := func(fault string, verdict Verdict, change func(*Trial)) Trial {
		t := Trial{
			Fault: fault, Rule: fault + " times=1", Target: "pvc/data-db-0", Verdict: verdict, Start: epoch, Duration: 40 * time.Second,
			Scenario: "my trials/" + fault + ".yaml", Replay: []string{"faultcsi", "run", "my trials/" + fault + ".yaml"}, Timeline: sampleTimeline("db-0"),
		}
		if change != nil {
			change(&t)
		}
		return t
	}
	return Run{Title: "faultcsi explore", Command: []string{"faultcsi", "explore", "sts/db"}, Start: epoch, Duration: 3 * time.Minute, Trials: []Trial{
		trial("hang", Skipped, func(t *Trial) { t.Reason, t.Timeline = "It is node-wide.", nil }),
		trial("delay", Unharmed, nil),
		trial("slow-io", Recovered, func(t *Trial) { t.Recovery = time.Second }),
		trial("disk-full", Recovered, func(t *Trial) { t.Recovery = 11 * time.Second }),
		trial("read-only", NeedsRestart, func(t *Trial) { t.Unavoidable = true }),
		trial("bad-read", NotFired, nil),
		trial("error", Skipped, func(t *Trial) { t.Error = "the setup failed" }),
		trial("io-error", Recovered, func(t *Trial) { t.ReadyWhileFailing = true }),
		trial("power-loss", Broken, func(t *Trial) { t.Reason = "row 7 is missing" }),
	}}
}

var sampleOrder = []string{"power-loss", "io-error", "error", "read-only", "disk-full", "slow-io", "delay", "bad-read", "hang"}

// hostileRun has hostile in every field that takes text.
func hostileRun() Run {
	return Run{Title: hostile, Command: []string{hostile}, Stopped: hostile, Trials: []Trial{{
		Fault: hostile, Rule: hostile, Target: hostile, Verdict: Broken, Reason: hostile, Notes: []string{hostile}, Error: hostile,
		Scenario: hostile, Replay: []string{hostile}, Timeline: sampleTimeline(hostile),
	}}}
}

// overnightRun is eight hours of eight trials side by side, and one trial that lasts as long.
func overnightRun() Run {
	long := &timeline.Timeline{Start: at(0), End: at(8 * 3600)}
	for second := range 8 * 3600 {
		long.Checks = append(long.Checks, timeline.Check{Start: at(float64(second)), End: at(float64(second) + 0.1), Runs: 1, Passed: second%2 == 0})
	}
	run := Run{Title: "overnight", Start: epoch, Duration: 8 * time.Hour, Trials: []Trial{{Fault: "flapping", Verdict: Recovered, Timeline: long}}}
	usual := sampleTimeline("db-0")
	for i := range 8000 {
		fault := fmt.Sprint("fault-", i%50)
		run.Trials = append(run.Trials, Trial{
			Fault: fault, Rule: fault, Target: "pvc/data-db-0", Verdict: worstFirst[i%3], Timeline: usual, Replay: []string{"faultcsi", "run", fmt.Sprint(i, ".yaml")},
		})
	}
	return run
}
