package driver

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const probe = faults.ValidateVolumeCapabilities

func awaitFired(t *testing.T, v *drivertest.Volume, times int64) {
	t.Helper()
	testenv.Eventually(t, "the rule to fire", func() bool { return v.Status().Rules[0].Fired == times })
}

// outcomes makes a call n times, and writes x for each failure.
func outcomes(t *testing.T, v *drivertest.Volume, n int, between func()) string {
	t.Helper()
	var result strings.Builder
	for range n {
		result.WriteString(map[bool]string{true: ".", false: "x"}[v.Call(t.Context(), probe) == nil])
		between()
	}
	return result.String()
}

func TestSequencesAreTheSameAcrossRestarts(t *testing.T) {
	d := drivertest.Start(t)
	for options, expected := range map[string]string{
		"times=3":                               "xxx.........",
		"skip=2 times=2":                        "..xx........",
		"skip=1 probability=50% seed=7 times=4": "",
	} {
		rule := fmt.Sprintf("error rpc=%s %s", probe, options)
		calm := d.Volume("calm", faults.RawBlock).WithRules(rule).Do(create)
		sequence := outcomes(t, calm, 12, func() {})
		restless := d.Volume("restless", faults.RawBlock).WithRules(rule).Do(create)
		if got := outcomes(t, restless, 12, d.Restart); got != sequence || expected != "" && got != expected || !strings.Contains(got, "x") {
			t.Errorf("%s: %s without restarts, %s with them, want %s", options, sequence, got, expected)
		}
		calm.Down()
		restless.Down()
	}
}

func TestStatusShowsASeedThatRepeatsTheSequence(t *testing.T) {
	d := drivertest.Start(t)
	rule := fmt.Sprintf("error rpc=%s probability=0.5", probe)
	v := d.Volume("v", faults.RawBlock).WithRules(rule).Do(create)
	first := outcomes(t, v, 40, func() {})
	v.SetRules(fmt.Sprintf("%s seed=%d", rule, *v.Status().Rules[0].Seed))
	want(t, outcomes(t, v, 40, func() {}) == first, "the same sequence")
	v.Down()
}

func TestCreateCountsSurviveBeforeTheVolumeExists(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).WithRules("error rpc=CreateVolume times=2")
	for range 2 {
		v.Fails(create, codes.Internal, "internal error")
		d.Restart()
	}
	v.Up().Down()
	d.WantNothingLeft()
}

func TestARuleKeepsItsCountsWhileItsTextStays(t *testing.T) {
	d := drivertest.Start(t)
	rule := fmt.Sprintf("error rpc=%s times=2", probe)
	v := d.Volume("v", faults.RawBlock).WithRules(rule).Do(create)
	v.Fails(probe, codes.Internal, "")
	v.SetRules("stuck-unpublish\n" + strings.ToUpper(rule))
	want(t, outcomes(t, v, 2, func() {}) == "x.", "one firing left")
	v.AwaitState("error", faults.Done)

	drivertest.WantError(t, v.TrySetRules(t.Context(), "eror"), codes.InvalidArgument, `did you mean "error"`)
	want(t, len(v.Status().Rules) == 2, "invalid text to change nothing")
	want(t, outcomes(t, v.SetRules(rule+" id=again"), 3, func() {}) == "xx.", "a new id to start afresh")
	v.Down()
}

func TestRulesCombineInOrderAndHealOneByOne(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).Do(create, attach).SetRules(
		"error rpc=NodeStage message=first times=1, error rpc=NodeStage message=second, bad-superblock, silent-timeout time=1ms times=1")
	v.Fails(stage, codes.DeadlineExceeded, "")
	v.Fails(stage, codes.Internal, "first")
	v.Fails(stage, codes.Internal, "second")
	want(t, v.Status().Rules[2].Fired == 0, "a rule behind an error to have had no chance")
	v.SetRules("bad-superblock").Fails(stage, codes.Internal, "bad superblock")
	v.SetRules(faults.None).Up().Down()
}

func TestTimedRulesNeedNoCallToHeal(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.Ext4).WithRules("hang rpc=NodeStage for=50ms").Up()
	want(t, v.AwaitState("hang", faults.Done).Fired == 1, "the stage to have been held until the time was up")

	for _, afterLastCall := range []func(){func() {}, d.Restart} {
		// A leak that has gone already proves nothing: a call or the start may have healed it.
		leaked := false
		for life := 250 * time.Millisecond; !leaked; life *= 2 {
			want(t, life < time.Minute, "the mount to be leaked")
			v.Up().SetRules(fmt.Sprint("leaked-mount for=", life)).Do(unpublish, unstage)
			afterLastCall()
			leaked = v.IsMounted(v.Staging)
		}
		testenv.Eventually(t, "the leak to heal", func() bool { return !v.IsMounted(v.Staging) })
		v.AwaitState("leaked-mount", faults.Done)
		v.SetRules(faults.None)
	}
	v.Down()
}

func TestAfterCountsFromTheFirstChance(t *testing.T) {
	const clock = faults.ControllerGetVolumeHealth
	d := drivertest.Start(t)
	v := d.Volume("v", faults.RawBlock).WithRules(fmt.Sprintf("error rpc=%s after=1h", probe)).Do(create, probe, probe)
	opens := func(rpc faults.RPC) {
		testenv.Eventually(t, "the rule to open", func() bool { return v.Call(t.Context(), rpc) != nil })
	}

	// Once the second rule has opened, the first has been set for longer than its after=.
	v.SetRules(fmt.Sprintf("error rpc=%s after=20ms, error rpc=%s after=100ms", probe, clock))
	opens(clock)
	v.Do(probe)
	opens(probe)
	v.Down()
}

func TestOneVolumesFaultDoesNotDelayAnother(t *testing.T) {
	d := drivertest.Start(t)
	stuck := d.Volume("stuck", faults.Ext4).WithRules("stuck-operation rpc=NodeStage").Do(create, attach)
	result := begin(t.Context(), stuck, stage)
	awaitFired(t, stuck, 1)
	d.Volume("other", faults.Ext4).Up().Down()
	stuck.Fails(detach, codes.Aborted, "already exists")
	stuck.SetRules(faults.None)
	must(t, <-result)
	stuck.Down()
}
