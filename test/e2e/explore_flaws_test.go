//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/internal/cli/timeline"
)

var exploreRuns = flag.Int("explore-runs", 0, "explore the ledger and its twin with every claim fault this many times, rather than once with a few")

// plantedFlaw is one of examples/ledger, with how it must show.
type plantedFlaw struct {
	name, rule string
	// verdict is empty for a flaw that shows as a failing check on a pod that says Ready.
	verdict report.Verdict
	// output is what the check must have said, so that another flaw cannot pass for this one.
	output string
	// inCI flaws show whatever other tests do. A "sync" in any pod flushes every volume of the
	// machine, and on a starved machine even a probe that does nothing times out.
	inCI bool
}

var plantedFlaws = []plantedFlaw{
	{"no-fsync", "power-loss", report.Broken, "entries are lost", false},
	{"ignores-write-errors", "disk-full", report.Broken, "entries are lost", true},
	{"leaks-lock", "inodes-full", report.NeedsRestart, "another request is writing", true},
	{"wipes-unreadable", "io-error op=read", report.Broken, "entries are lost", false},
	{"no-checksum", "bad-read", "", "wrong data", false},
	{"shallow-probe", "hung-io", "", "no answer", false},
}

func (f plantedFlaw) fault() string { return strings.Fields(f.rule)[0] }

func (f plantedFlaw) showsIn(t trial) bool {
	judged := t.Verdict == f.verdict && !t.Unavoidable || f.verdict == "" && t.ReadyWhileFailing
	return t.Finding && judged && slices.ContainsFunc(t.Timeline.Checks, func(c timeline.Check) bool { return strings.Contains(c.Output, f.output) })
}

// exploreLedger tells explore nothing but how to install the ledger, and how to check it.
func (s *scene) exploreLedger(flaws []string, flags ...string) *trialsCommand {
	s.t.Helper()
	return s.startTrials(append([]string{"explore", "--setup", s.ledgerScript("install.sh", flaws...), "--check", s.ledgerScript("check.sh")}, flags...)...)
}

// eachExploration runs the short form beside the other tests, or the long one by itself.
func eachExploration(t *testing.T, test func(s *scene, flaws []plantedFlaw, flags ...string)) {
	for run := range *exploreRuns {
		t.Run(fmt.Sprint(run+1), func(t *testing.T) { test(newScene(t), plantedFlaws) })
	}
	if *exploreRuns > 0 {
		return
	}
	t.Parallel()
	few := slices.DeleteFunc(slices.Clone(plantedFlaws), func(f plantedFlaw) bool { return !f.inCI })
	var flags []string
	for _, flaw := range few {
		flags = append(flags, "--faults", flaw.fault())
	}
	test(newScene(t), few, flags...)
}

func TestExploreFindsTheLedgersFlawsAndTheyReplay(t *testing.T) {
	eachExploration(t, func(s *scene, flaws []plantedFlaw, flags ...string) {
		command := s.exploreLedger([]string{"all"}, flags...)
		trials := command.wait(2)
		for _, flaw := range flaws {
			if found := s.trialOf(trials, flaw.rule); !flaw.showsIn(found) {
				s.t.Errorf("%s was not found by %s", flaw.name, found)
			}
		}

		findings := slices.DeleteFunc(trials, func(t trial) bool { return !t.Finding })
		replay := []string{"run", "--parallel", "12"}
		for _, finding := range findings {
			replay = append(replay, filepath.Join(command.Dir, finding.Scenario))
		}
		replayed := s.startTrials(replay...).wait(2)
		for i, again := range replayed {
			if !again.Finding || again.Rule != findings[i].Rule {
				s.t.Errorf("the finding %s was replayed as %s", findings[i], again)
			}
		}
		for _, flaw := range flaws {
			if again := s.trialOf(replayed, flaw.rule); !flaw.showsIn(again) {
				s.t.Errorf("%s did not show again in %s", flaw.name, again)
			}
		}
	})
}

func TestExploreFindsNothingInTheLedgersTwin(t *testing.T) {
	eachExploration(t, func(s *scene, flaws []plantedFlaw, flags ...string) {
		if *exploreRuns == 0 {
			flags = append(flags, generousPatience)
		}
		trials := s.exploreLedger(nil, flags...).wait(0)
		for _, trial := range trials {
			if trial.Finding {
				s.t.Errorf("a false alarm: %s", trial)
			}
		}
		for _, flaw := range flaws {
			if passed := s.trialOf(trials, flaw.rule); passed.Verdict != report.Recovered && passed.Verdict != report.Unharmed {
				s.t.Errorf("the twin should come through %s", passed)
			}
		}
	})
}
