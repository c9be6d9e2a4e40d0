// Package matrix tries every fault of the catalogue on every source of rules and
// every kind of volume, and every ordered pair of faults, each on a driver of its
// own. workload.Try says what a case proves.
//
// By default it runs a seeded sample. -all runs everything, and a -run pattern
// with a slash runs all the cases that it names.
package matrix

import (
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/workload"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

var (
	all  = flag.Bool("all", false, "run every case, not a sample")
	seed = flag.Uint64("seed", 1, "the seed of the sample")
)

// sideBySide is the default of -parallel. A case mostly waits: for a status, or
// for the kernel to let go of a mount or a device.
const sideBySide = "12"

func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", sideBySide); err != nil {
		panic(err)
	}
	drivertest.Main(m)
}

// testCase is rules to try on a kind of volume.
type testCase struct {
	name  string
	kind  workload.Kind
	rules []workload.Rule
}

func (c testCase) canFire() bool { return c.rules[0].CanFire(c.kind) }

// sample returns n of the cases, or all of them if the flags ask for that.
func sample(random *rand.Rand, cases []testCase, n int) []testCase {
	if *all || strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		return cases
	}
	random.Shuffle(len(cases), func(i, j int) { cases[i], cases[j] = cases[j], cases[i] })
	return cases[:min(n, len(cases))]
}

func run(t *testing.T, cases []testCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			node := workload.StartNode(t)
			w := node.Workload(t, "app", c.kind)
			w.Try(c.rules...)
			w.Remove()
			node.Finish()
		})
	}
}

// The sample has each fault where it fires, and where it must not.
func TestEverySourceAndKind(t *testing.T) {
	random := rand.New(rand.NewPCG(*seed, 0))
	for _, fault := range faults.All() {
		cases := placements(fault)
		firing := slices.DeleteFunc(slices.Clone(cases), func(c testCase) bool { return !c.canFire() })
		if len(firing) == 0 {
			t.Errorf("%s can fire nowhere", fault.Name)
		}
		run(t, sample(random, firing, 1))
		run(t, sample(random, slices.DeleteFunc(cases, testCase.canFire), 1))
	}
}

func placements(fault *faults.Fault) (cases []testCase) {
	for _, kind := range workload.Kinds {
		add := func(where string, rule workload.Rule) {
			cases = append(cases, testCase{fault.Name + "/" + where + "/" + kind.String(), kind, []workload.Rule{rule}})
		}
		for _, source := range kind.Sources() {
			// From the Node it would strike the neighbour, even where it cannot strike this kind.
			if source != workload.OnNode || fault.Scope != faults.VolumeOrNode || kind.Has(fault.Needs) {
				add(string(source), workload.RuleFor(fault, source))
			}
		}
		if fault.Destructive && !kind.Inline { // A Namespace accepts it only so.
			add("namespace-with-pvc", workload.RuleFor(fault, workload.OnNamespace, "pvc="+workload.ClaimName))
		}
	}
	return cases
}

// Pairs are on ext4, which every fault can strike.
func TestEveryPair(t *testing.T) {
	const sampled = 90
	var cases []testCase
	for _, first := range faults.All() {
		for _, second := range faults.All() {
			kind := workload.Kind{
				Shape:   faults.Shape{Filesystem: faults.Ext4},
				Layered: first.Needs.FileLayer || second.Needs.FileLayer, OnDiskLayer: first.Needs.DiskLayer || second.Needs.DiskLayer,
			}
			cases = append(cases, testCase{first.Name + "/" + second.Name, kind, []workload.Rule{
				workload.UsualRule(first, workload.OnClaim),
				workload.UsualRule(second, workload.OnClaim, "id=second"),
			}})
		}
	}
	run(t, sample(rand.New(rand.NewPCG(*seed, 1)), cases, sampled))
}
