package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

var (
	noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

	detached  = VolumeFacts{}
	staged    = VolumeFacts{StagedAt: "/staging"}
	published = VolumeFacts{StagedAt: "/staging", Targets: []string{"/target"}, FilesystemSize: 100}
)

// past is something that has happened to a rule.
type past func(*rule)

func given(text string, history ...past) *rule {
	parsed, err := faults.ParseStored(text)
	if err != nil {
		panic(err)
	}
	r := newRule(parsed)
	for _, event := range history {
		event(r)
	}
	return r
}

func firedAgo(d time.Duration) past {
	return func(r *rule) { r.Fired, r.Chances, r.FirstChance, r.FirstFired = 1, 1, noon.Add(-d), noon.Add(-d) }
}

func left(rec record) past { return func(r *rule) { r.Records = append(r.Records, new(rec)) } }

func deferred(level faults.Step, undoes bool) past {
	return func(r *rule) {
		r.Deferred = append(r.Deferred, deferredCall{Step: step{Level: level}, Undoes: undoes})
	}
}

var (
	fired     = firedAgo(time.Second)
	applied   = left(record{Applied: true})
	onTarget  = left(record{UndoRecord: faults.UndoRecord{Target: "/target"}})
	removed   = past((*rule).remove)
	hadChance = past(func(r *rule) { r.HadChance = true })
	working   = past(func(r *rule) { r.job = &job{} })
)

func factsOf(volume VolumeFacts) facts {
	return facts{VolumeFacts: volume, node: "node1", claim: new("data")}
}

func TestPhases(t *testing.T) {
	for name, c := range map[string]struct {
		rule *rule
		want phase
	}{
		"new":                             {given("empty-error"), armed},
		"for another claim":               {given("empty-error pvc=other"), excluded},
		"for another node":                {given("empty-error node=other"), excluded},
		"fired":                           {given("empty-error", fired), inForce},
		"firing":                          {given("empty-error times=1", fired, func(r *rule) { r.running, r.unconfirmed = 1, 1 }), armed},
		"used up":                         {given("empty-error times=1", fired), done},
		"used up, and holding a call":     {given("hang rpc=NodeStage times=1", fired, func(r *rule) { r.holding = 1 }), inForce},
		"used up, with leftovers":         {given("stray-files times=1", fired, onTarget), healing},
		"used up, with lasting leftovers": {given("private-mount times=1", fired, onTarget), inForce},
		"expired":                         {given("empty-error for=1s", fired), done},
		"about to expire":                 {given("empty-error for=1001ms", fired), inForce},
		"damage being made":               {given("disk-full", fired, left(record{})), striking},
		"damage that outlasts its for=":   {given("inodes-full for=1s", fired, left(record{})), striking},
		"damage made":                     {given("disk-full", fired, applied), inForce},
		"damage between pods":             {given("disk-full", fired), armed},
		"damage cured":                    {given("disk-full", fired, applied, func(r *rule) { r.Cured = true }), healing},
		"damage of a claim that has gone": {given("disk-full pvc=other", fired, applied), healing},
		"removed":                         {given("disk-full", fired, removed), done},
	} {
		if got := c.rule.phase(factsOf(published), noon); got != c.want {
			t.Errorf("%s: got phase %d, want %d", name, got, c.want)
		}
	}
}

func TestPlan(t *testing.T) {
	// want names a verb, the index of its rule and, for catchUp, the step.
	type want struct {
		verb verb
		rule int
		step faults.Step
	}
	for name, c := range map[string]struct {
		rules  []*rule
		volume VolumeFacts
		want   []want
		next   time.Duration
	}{
		"a call's fault needs nothing":    {rules: []*rule{given("empty-error")}, volume: published},
		"damage waits for a pod":          {rules: []*rule{given("disk-full")}, volume: staged},
		"damage waits for a file layer":   {rules: []*rule{given("stale-mount")}, volume: published},
		"damage leaves other claims":      {rules: []*rule{given("disk-full pvc=other")}, volume: published},
		"damage has one chance per mount": {rules: []*rule{given("corrupt-file path=a times=2", fired, hadChance)}, volume: published},
		"damage in force needs nothing":   {rules: []*rule{given("disk-full", fired, applied)}, volume: published},
		"damage strikes in order": {
			rules: []*rule{given("disk-full"), given("extra-mount-ref")}, volume: published,
			want: []want{{verb: strike}, {verb: strike, rule: 1}},
		},
		"a strike that was cut short is finished": {
			rules: []*rule{given("filesystem-shutdown", fired, left(record{}))}, volume: published, want: []want{{verb: strike}},
		},
		"after= sets the timer": {
			rules: []*rule{given("disk-full after=1m", func(r *rule) { r.FirstChance = noon })}, volume: published, next: time.Minute,
		},
		"for= sets the timer": {rules: []*rule{given("empty-error for=1m", fired)}, next: 59 * time.Second},
		"the earliest timer wins": {
			rules: []*rule{
				given("empty-error for=1m", fired),
				given("disk-full", fired, left(record{Applied: true, ApplyAgain: true}), func(r *rule) { r.notBefore = noon.Add(time.Second) }),
			},
			volume: published, next: time.Second,
		},
		"healing goes backwards, and before new damage": {
			rules:  []*rule{given("read-only"), given("disk-full", fired, applied, removed), given("disk-failure for=1s", fired, applied)},
			volume: published, want: []want{{verb: undo, rule: 2}, {verb: undo, rule: 1}, {verb: strike}},
		},
		"damage ends with its mount": {
			rules: []*rule{given("disk-full", fired, applied, hadChance)}, volume: staged, want: []want{{verb: undo}, {verb: rearm}},
		},
		"an old mount's damage is undone before the next strike": {
			rules: []*rule{given("read-only", fired, left(record{Applied: true, Outlived: true}))}, volume: published, want: []want{{verb: undo}},
		},
		"instant damage goes straight to undo": {
			rules: []*rule{given("filesystem-shutdown", fired, applied)}, volume: published, want: []want{{verb: undo}},
		},
		"instant damage is finished first": {
			rules: []*rule{given("corrupt-file path=a", fired, left(record{Applied: true, ApplyAgain: true}))}, volume: published, want: []want{{verb: strike}},
		},
		"a target's damage ends with the target": {
			rules: []*rule{given("private-mount", fired, onTarget)}, volume: staged, want: []want{{verb: undo}},
		},
		"a spared call finds nothing left": {
			rules:  []*rule{given("stray-files", fired, onTarget, func(r *rule) { r.sparedCall = true })},
			volume: published, want: []want{{verb: undo}},
		},
		"growth cures": {
			rules:  []*rule{given("disk-full", fired, applied, func(r *rule) { r.FilesystemSize = 50 })},
			volume: published, want: []want{{verb: cure}},
		},
		"lost damage is made again": {
			rules: []*rule{given("driver-down", fired, applied, (*rule).suspectLoss)}, want: []want{{verb: redo}},
		},
		"deferred calls wait for healing": {rules: []*rule{given("leaked-mount", fired, deferred(faults.StepStage, true))}, volume: staged},
		"teardown is caught up from the top, then setup from the bottom": {
			rules: []*rule{
				given("false-success rpc=NodeExpand", removed, deferred(faults.StepGrow, false), deferred(faults.StepAttach, true)),
				given("leaked-mount", removed, deferred(faults.StepExpand, false), deferred(faults.StepStage, true)),
			},
			want: []want{
				{catchUp, 1, faults.StepStage}, {catchUp, 0, faults.StepAttach}, {catchUp, 1, faults.StepExpand}, {catchUp, 0, faults.StepGrow},
			},
		},
		"a job is left to work": {rules: []*rule{given("inodes-full", working)}, volume: published},
		"a job is stopped before its damage is undone": {
			rules: []*rule{given("inodes-full", fired, left(record{}), working, removed)}, volume: published, want: []want{{verb: stopJob}},
		},
		"a rule whose hook is running is left alone": {
			rules: []*rule{given("stray-files", fired, onTarget, removed, func(r *rule) { r.running = 1 })}, volume: detached,
		},
		"a finished rule stays listed": {rules: []*rule{given("empty-error times=1", fired)}},
		"a removed rule is forgotten":  {rules: []*rule{given("empty-error", fired, removed)}, want: []want{{verb: forget}}},
	} {
		before := fmt.Sprintf("%+v", *c.rules[0])
		s := plan(c.rules, factsOf(c.volume), noon)
		var got []want
		for _, a := range s.actions {
			got = append(got, want{a.verb, slices.Index(c.rules, a.rule), a.attempt().step.Level})
		}
		var next time.Duration
		if !s.next.IsZero() {
			next = s.next.Sub(noon)
		}
		if !slices.Equal(got, c.want) || next != c.next {
			t.Errorf("%s: got %v and a timer of %s, want %v and %s", name, got, next, c.want, c.next)
		}
		if after := fmt.Sprintf("%+v", *c.rules[0]); after != before {
			t.Errorf("%s: planning changed a rule from %s to %s", name, before, after)
		}
	}
}
