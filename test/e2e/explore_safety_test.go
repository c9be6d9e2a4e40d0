//go:build e2e

package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/pkg/faults"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

func (l ledger) explore(flags ...string) *trialsCommand {
	l.t.Helper()
	return l.startTrials(append([]string{"explore", "statefulset/ledger", "--check", l.ledgerScript("check.sh")}, flags...)...)
}

// expectNoRules also finds damage that outlasts its rule.
func (l ledger) expectNoRules() {
	l.t.Helper()
	reports, err := l.Faults.Status(l.ctx(), faulttest.Namespace(l.Namespace))
	if err != nil || len(reports) > 0 {
		l.t.Errorf("explore left %+v and %v", reports, err)
	}
}

func TestExploreSparesARunningWorkload(t *testing.T) {
	t.Parallel()
	l := installLedger(t)
	identity := func() string {
		return l.kubectl("get", "pod/"+ledgerPod, "pvc/"+ledgerClaim, "-o",
			"jsonpath={..metadata.uid} {..restartCount} {..requests.storage}")
	}
	before := identity()
	// A glob, unlike a name, is no leave to run a dangerous fault.
	trials := l.explore(generousPatience, "--faults", "disk-full,power-*,corrupt-*,not-m*,torn-*,driver-*,resize-*,quota-*").wait(0)
	for _, trial := range trials {
		if ran := trial.Verdict != report.Skipped; ran != (trial.Fault == "disk-full") {
			t.Errorf("only disk-full may run, but got %s", trial)
		}
	}
	if after := identity(); after != before {
		t.Errorf("the pod and the claim went from %s to %s", before, after)
	}
	l.expectNoRules()
	l.awaitEntries()
}

func TestExploreStopsOnceARunningWorkloadIsBroken(t *testing.T) {
	t.Parallel()
	l := installLedger(t, "ignores-write-errors", "no-checksum", "shallow-probe")
	trials := l.explore("--faults", "disk-full,read-only").wait(2)
	if first, second := l.trialOf(trials, "disk-full"), l.trialOf(trials, "read-only"); first.Verdict != report.Broken || second.Verdict != report.Skipped {
		t.Errorf("want the first broken and the second skipped:\n%s%s", first, second)
	}
	l.expectNoRules()
}

func TestInterruptingExploreHealsARunningWorkload(t *testing.T) {
	t.Parallel()
	l := installLedger(t)
	command := l.explore(generousPatience, "--faults", "read-only", "--hold", "1h") // which takes a new pod to heal
	l.eventually("the volume to turn read-only", func() error {
		if output, _ := l.Shell(l.ctx(), ledgerPod, "touch /data/test"); !strings.Contains(output, "Read-only file system") {
			return errors.New("it can be written")
		}
		return nil
	})
	l.must(command.Process.Signal(os.Interrupt))
	command.wait(1)
	l.expectNoRules()
	l.awaitEntries()
}

func TestInterruptingExploreRemovesItsNamespaces(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	// The label tells this command's namespaces from those of the other tests.
	setup := "kubectl label namespace $NAMESPACE test=" + s.Namespace + " && " + s.ledgerScript("install.sh")
	command := s.startTrials("explore", "--setup", setup, "--faults", "stuck-unpublish,leaked-mount", "--hold", "1h")
	s.eventually("both faults to keep a volume mounted", func() error {
		var active []faults.RuleStatus
		for namespace := range strings.FieldsSeq(s.kubectl("get", "namespaces", "-l", "test="+s.Namespace, "-o", "jsonpath={..metadata.name}")) {
			reports, _ := s.Faults.Status(s.ctx(), faulttest.Namespace(namespace)) // The first one is on its way out.
			for _, r := range reports {
				active = append(active, slices.DeleteFunc(r.Rules, func(rule faults.RuleStatus) bool { return rule.Fired == 0 })...)
			}
		}
		if len(active) < 2 {
			return errors.New("they have not both fired")
		}
		return nil
	})
	s.must(command.Process.Signal(os.Interrupt))
	for _, trial := range command.wait(1) {
		if trial.Timeline == nil { // which names the namespace that wait has looked at
			t.Errorf("no timeline for %s", trial)
		}
	}
}
