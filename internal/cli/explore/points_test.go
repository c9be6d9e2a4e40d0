package explore

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func TestANameThatTheNextRunWillNotRepeatGetsAStar(t *testing.T) {
	for name, want := range map[string]string{
		"data-db-0": "data-db-0", "wal-postgresql-12": "wal-postgresql-12", "restore-x7k2p": "restore-*", "job-bcdfg-scratch": "job-*-scratch",
		"backup-20270102-134500": "backup-*", "c-0b1f4c2e-77aa-4d0e-9c1b-5e6f7a8b9c0d": "c-*", "copy-of-faultcsi-the-run-zz9zz": "copy-of-*",
	} {
		if got := namePattern(name, "faultcsi-the-run-zz9zz"); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestDistinctCalls(t *testing.T) {
	var made []timeline.Call
	call := func(claim string, calls ...faults.RPC) {
		for _, rpc := range calls {
			made = append(made, timeline.Call{Target: "pvc/" + claim, Call: faulttest.Call{RPC: rpc, VolumeName: claim}})
		}
	}
	call("data", faults.CreateSnapshot, faults.CreateSnapshot, faults.NodeGetVolumeStats)
	for range 5 {
		call("data", faults.DeleteSnapshot, faults.CreateSnapshot)
	}
	call("copy-x7k2p", faults.CreateVolume)
	call("copy-9wq4z", faults.CreateVolume)

	want := []point{
		{faults.CreateSnapshot, "data", 1, 0}, {faults.DeleteSnapshot, "data", 1, 0}, {faults.CreateSnapshot, "data", 2, 2},
		{faults.DeleteSnapshot, "data", 2, 1}, {faults.CreateSnapshot, "data", 3, 3}, {faults.DeleteSnapshot, "data", 3, 2},
		{faults.CreateVolume, "copy-*", 1, 0},
	}
	if got := pointsIn(made, "run-zz9zz"); !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v", got)
	}
}

func TestEachTrialOfACommandIsAScenarioThatKeepsItsArguments(t *testing.T) {
	command := Command{Argv: []string{"printf", "%s|", "a b", "$HOME", "it's", "; false", "#"}}
	for _, how := range ways {
		text, err := command.trial(cleanRun{}, point{faults.DeleteVolume, "*-copy", 2, 3}, how).Marshal()
		if err != nil {
			t.Fatal(err)
		}
		s, err := scenario.Parse("trial", text)
		if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		if output, err := (scenario.Shell{}).Run(t.Context(), s.Steps[1].Argument); output != "a b|$HOME|it's|; false|#|" {
			t.Errorf("the command printed %q: %v", output, err)
		}
	}
}

func TestChooseCalls(t *testing.T) {
	calls, err := ChooseCalls([]string{"nodestage", " *eSnapshot"})
	if got := fmt.Sprint(calls); err != nil || got != "[NodeStageVolume CreateSnapshot DeleteSnapshot]" {
		t.Errorf("got %s and %v", got, err)
	}
	if _, err := ChooseCalls([]string{"NodeGetVolumeStats"}); err == nil {
		t.Error("a poll was accepted")
	}
}
