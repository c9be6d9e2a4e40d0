package scenario

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/faultcsi/faultcsi/internal/cli/sandbox"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

// This file has the steps that judge a command: by whether it fails, and by what it leaves.
// Neither ends the scenario, since a command that fails is the likeliest to leave something.

// settleTime is how long storage must stay as it is to count as left. The garbage
// collector needs a moment before a deleted Job or StatefulSet shows in its pods and claims.
const settleTime = 5 * time.Second

func (p *player) try(ctx context.Context, step Step) error {
	if p.job.Record != nil {
		p.earlierCalls = p.recorder.Calls(ctx) // Their times cannot tell, since the nodes have clocks of their own.
	}
	output, err := p.shell().Run(ctx, step.Argument)
	if err = judgeOutput(step, output, err); err != nil {
		p.failures = append(p.failures, err)
	}
	return p.life.Err()
}

// Allowance is how much storage may be left.
type Allowance struct{ Volumes, Attachments, Snapshots int }

// String is the argument of the step leaves.
func (a Allowance) String() string {
	return fmt.Sprintf("volumes=%d attachments=%d snapshots=%d", a.Volumes, a.Attachments, a.Snapshots)
}

func parseAllowance(text string) (a Allowance, _ error) {
	kinds := map[string]*int{"volumes": &a.Volumes, "attachments": &a.Attachments, "snapshots": &a.Snapshots}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		kind, number, _ := strings.Cut(word, "=")
		n, err := strconv.Atoi(number)
		if kinds[kind] == nil || err != nil || n < 0 {
			return a, fmt.Errorf("%.64q is not a count such as volumes=1, attachments=0 or snapshots=2", word)
		}
		*kinds[kind] = n
	}
	return a, nil
}

func checkAllowance(text string) error {
	_, err := parseAllowance(text)
	return err
}

// exceededBy describes each kind of which there is too much.
func (a Allowance) exceededBy(left sandbox.Storage) error {
	var errs []error
	compare := func(kind string, names []string, allowed int) {
		if len(names) > allowed {
			errs = append(errs, fmt.Errorf("it leaves %s behind, and may leave %d: %s", english.Plural(len(names), kind, ""), allowed, strings.Join(names, ", ")))
		}
	}
	compare("volume", left.Volumes, a.Volumes)
	compare("attachment", left.Attachments, a.Attachments)
	compare("snapshot", left.Snapshots, a.Snapshots)
	return errors.Join(errs...)
}

func (p *player) leaves(ctx context.Context, step Step) error {
	allowed, err := parseAllowance(step.Argument)
	if err != nil {
		return err
	}
	left, err := p.settledStorage(ctx, step.Timeout, func(now sandbox.Storage) bool { return p.job.Record == nil && allowed.exceededBy(now) == nil })
	if err != nil {
		return err
	}
	if p.job.Record != nil {
		calls := slices.DeleteFunc(p.recorder.Calls(ctx), func(call timeline.Call) bool {
			return slices.ContainsFunc(p.earlierCalls, func(old timeline.Call) bool { return old.Node == call.Node && old.Start.Equal(call.Start) })
		})
		p.job.Record(Allowance{len(left.Volumes), len(left.Attachments), len(left.Snapshots)}, calls)
	} else if leak := allowed.exceededBy(left); leak != nil {
		p.failures = append(p.failures, leak)
	}
	return nil
}

// settledStorage waits until nothing changes, and goes on for the settleTime unless what
// is there is acceptable. What is still on its way out at the limit is stuck, and so left too.
func (p *player) settledStorage(ctx context.Context, limit time.Duration, acceptable func(sandbox.Storage) bool) (sandbox.Storage, error) {
	var last sandbox.Storage
	pace := pacer{app: p.watch}
	for began, changed := time.Now(), time.Now(); ; {
		now, err := p.box.Storage(ctx)
		if err != nil {
			return now, err
		}
		if now.Changing || !reflect.DeepEqual(now, last) {
			last, changed = now, time.Now()
		}
		if !now.Changing && (acceptable(now) || time.Since(changed) >= settleTime) || time.Since(began) >= limit {
			return now, nil
		}
		if err := pace.wait(ctx, shortestPause); err != nil {
			return now, err
		}
	}
}

// awaitStruckCall is awaitFiring for a claim that a command makes, and may delete again
// with its status. The driver's trace still has the call.
func (p *player) awaitStruckCall(ctx context.Context, in *injection) {
	struck := func(call timeline.Call) bool { return slices.Contains(call.Rules, in.rule.String()) }
	for pace := (pacer{app: p.watch}); ; {
		reports, _ := p.box.Faults.Status(ctx, in.target) // With none, the rule stays unproven.
		in.read(reports)
		in.fired = in.fired || slices.ContainsFunc(p.recorder.Calls(ctx), struck)
		if in.fired || pace.wait(ctx, longestPause) != nil {
			return
		}
	}
}

// blame gives the failures of try and leaves their place in the outcome.
func (p *player) blame(o *outcome) {
	failure := errors.Join(p.failures...)
	switch {
	case failure == nil || o.interrupted:
	case len(p.injections) == 0:
		o.trouble = errors.Join(failure, o.trouble)
	case o.broken != nil:
		o.broken.cause = errors.Join(failure, o.broken.cause)
	case o.trouble == nil && len(o.unfired) < len(p.injections):
		o.broken = &unhealthyError{cause: failure, allReady: true}
	default: // No rule has fired, so none is the cause.
		p.note("It failed all the same: %v", failure)
	}
}
