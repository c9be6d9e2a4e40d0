//go:build linux

package ruleset

import (
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/counts"
	"github.com/faultcsi/faultcsi/internal/layers/fusefs"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

type absentDriver struct{}

func (absentDriver) Changed(bool)  {}
func (absentDriver) Finish(string) {}

// enforce gives each rule its index as its key.
func enforce(t testing.TB, rules ...faults.Rule) (inForce fusefs.Rules, table *counts.Table) {
	t.Helper()
	var keyed []Rule
	for i, r := range rules {
		keyed = append(keyed, Rule{Key: strconv.Itoa(i), Rule: r, Progress: faults.Progress{Seed: int64(i), FirstChance: time.Now()}})
	}
	table = &counts.Table{}
	if err := NewSet(faults.OfFiles, table, absentDriver{}, func(r InForce) { inForce = r.Files() }).Replace(keyed); err != nil {
		t.Fatal(err)
	}
	return inForce, table
}

func parse(t testing.TB, text string) faults.Rule {
	t.Helper()
	rule, err := faults.ParseStored(text)
	if err != nil {
		t.Fatal(err)
	}
	return rule
}

var write = faults.FileRequest{Op: faults.OpWrite, Size: 4096}

func TestAPanicFailsOnlyItsOperation(t *testing.T) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	broken := parse(t, "io-error op=write times=1")
	broken.Fault = &faults.Fault{Name: "broken", File: &faults.FileHooks{
		On:     broken.Fault.File.On,
		Strike: func(context.Context, faults.LayerFiring, faults.FileRequest, *faults.FileEffect) { panic("broken") },
	}}
	rules, table := enforce(t, broken, parse(t, "io-error errno=EDQUOT"))
	for _, want := range []unix.Errno{unix.EIO, unix.EDQUOT} {
		if got := rules.Chance(write)(t.Context()).Errno; got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if got := table.Counts(); !got["0"].Panicked || got["0"].Holding != 0 || got["1"].Panicked {
		t.Errorf("the counts are %+v", got)
	}
}

func TestAChanceThatDoesNotFireAllocatesNothing(t *testing.T) {
	rules, table := enforce(t, parse(t, "io-error probability=0.000000001"), parse(t, "slow-io skip=1000000 path=*.db"))
	hook := rules.For([]string{"a.db"})
	const runs = 100
	if allocations := testing.AllocsPerRun(runs, func() { hook.Chance(write) }); allocations != 0 {
		t.Errorf("a chance allocates %v times", allocations)
	}
	if got := table.Counts(); got["0"].Chances <= runs || got["1"].Chances <= runs {
		t.Errorf("the counts are %+v", got)
	}
}

func BenchmarkAChanceThatDoesNotFire(b *testing.B) {
	rules, _ := enforce(b, parse(b, "io-error probability=0.000000000001"))
	for b.Loop() {
		rules.Chance(write)
	}
}
