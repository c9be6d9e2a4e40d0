package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/faultcsi/faultcsi/internal/cli/report"
)

// Interrupted is the reason of a trial that was cut off, or never began.
const Interrupted = "The run was interrupted."

// outcome is all that a verdict depends on.
type outcome struct {
	// At most one of these four says why the steps ended early.
	interrupted bool
	unsuitable  *UnsuitableError
	trouble     error
	broken      *unhealthyError

	// unfired has a sentence for each rule that did not fire.
	unfired []string
	// destroyer is a fault that fired, and destroys synced data by definition.
	destroyer string
	// remedy is nil unless the player had to step in.
	remedy *remedy

	harmed   bool
	failure  error // the check's first
	served   bool  // the check passed throughout
	misled   time.Duration
	recovery time.Duration
}

// remedy is what it took to make the application work again.
type remedy struct {
	// what is "a new pod" or "a new claim".
	what string
	// stuck is how the application failed on a volume that was whole. It is nil if the
	// volume itself needed the remedy.
	stuck error
}

// judge gives the trial its verdict. The worst that is true wins.
func (o outcome) judge(trial *report.Trial) {
	var reasons []string
	say := func(format string, args ...any) { reasons = append(reasons, fmt.Sprintf(format, args...)) }
	switch {
	case o.interrupted:
		trial.Verdict, trial.Reason = report.Skipped, Interrupted
		return
	case o.unsuitable != nil:
		trial.Verdict = report.Skipped
		say("It %v.", o.unsuitable)
	case o.trouble != nil:
		trial.Verdict, trial.Error = report.Skipped, o.trouble.Error()
	case o.broken != nil:
		trial.Verdict = report.Broken
		if o.destroyer != "" {
			// To stop is all that an application can do about such a loss. To carry on, and fail the check, is not.
			trial.Unavoidable = !o.broken.allReady
			say("%s destroys synced data by definition, so only a second copy can bring it back.", o.destroyer)
		}
		if o.remedy != nil {
			say("Even with %s, %v", o.remedy.what, o.broken)
		} else {
			say("It failed: %v", o.broken)
		}
	case o.remedy != nil && o.remedy.stuck != nil:
		trial.Verdict = report.NeedsRestart
		say("The volume was whole again, but until it got %s, %v", o.remedy.what, o.remedy.stuck)
	case o.remedy != nil:
		trial.Verdict, trial.Unavoidable = report.NeedsRestart, true
		say("The volume itself needed %s.", o.remedy.what)
	case len(o.unfired) > 0:
		trial.Verdict = report.NotFired
	case o.served && o.harmed:
		trial.Verdict = report.Recovered
		say("No check failed, but a pod restarted or was not ready.")
	case o.harmed:
		trial.Verdict = report.Recovered
	default:
		trial.Verdict = report.Unharmed
	}
	if trial.Verdict != report.Skipped {
		reasons = append(reasons, o.unfired...)
	}
	if trial.Verdict == report.Recovered || trial.Verdict == report.NeedsRestart {
		trial.Recovery = o.recovery
	}
	if trial.ReadyWhileFailing = o.misled > 0; trial.ReadyWhileFailing && trial.Verdict != report.Broken {
		// This goes first, to follow the report's own sentence about it.
		reasons = slices.Insert(reasons, 0, fmt.Sprintf("That lasted %s. At first, %v", o.misled.Round(time.Second), o.failure))
	}
	trial.Reason = strings.Join(reasons, "\n")
}
