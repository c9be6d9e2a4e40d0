//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cli/report"
)

// This file has what the tests of explore on examples/ledger share.

const (
	ledgerPod   = "ledger-0"
	ledgerClaim = "data-" + ledgerPod

	// generousPatience keeps the load of other tests from passing for a flaw. It costs a sound ledger no time.
	generousPatience = "--patience=1m"
)

// ledgerScript is the command that runs one of the ledger's scripts from any directory.
func (s *scene) ledgerScript(name string, args ...string) string {
	s.t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", "examples", "ledger", name))
	s.must(err)
	return report.ShellQuote(append([]string{path}, args...)...)
}

// ledger is a running workload, with a client of the test's own that remembers its entries.
type ledger struct {
	*scene
	stateDir string
}

func installLedger(t *testing.T, flaws ...string) ledger {
	t.Helper()
	l := ledger{newScene(t), t.TempDir()}
	l.must(l.script("install.sh", flaws...))
	l.awaitEntries()
	return l
}

func (l ledger) script(name string, args ...string) error {
	cmd := exec.CommandContext(l.ctx(), "sh", "-c", l.ledgerScript(name, args...))
	cmd.Env = append(l.commandEnv(), "NAMESPACE="+l.Namespace, "STATE_DIR="+l.stateDir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return errors.Join(err, errors.New(string(output)))
	}
	return nil
}

// awaitEntries waits until the ledger takes a new entry, and has all that the test gave it before.
func (l ledger) awaitEntries() {
	l.t.Helper()
	l.waitRunning(ledgerPod)
	l.eventually("the ledger to have every entry", func() error { return l.script("check.sh") })
}

// commandEnv lets a script find the cluster, and its kubectl.
func (s *scene) commandEnv() []string {
	return append(os.Environ(), "KUBECONFIG="+local.Kubeconfig(), "PATH="+local.Bin()+":"+os.Getenv("PATH"))
}

// trial is one of those that "-o json" prints.
type trial struct {
	report.Trial
	Finding bool
}

// trialsCommand is a run of "faultcsi explore" or "faultcsi run".
type trialsCommand struct {
	*exec.Cmd
	s                *scene
	output, progress bytes.Buffer
}

func (s *scene) startTrials(args ...string) *trialsCommand {
	s.t.Helper()
	c := &trialsCommand{Cmd: s.command(append(args, "-o", "json")...), s: s}
	c.Env, c.Dir, c.Stdout, c.Stderr = s.commandEnv(), s.t.TempDir(), &c.output, &c.progress
	c.Cancel = func() error { return c.Process.Signal(os.Interrupt) } // so that it heals if the test gives up
	s.must(c.Start())
	return c
}

// wait returns the trials. It checks the exit code, and that the command's own namespaces left nothing.
func (c *trialsCommand) wait(exitCode int) []trial {
	s := c.s
	s.t.Helper()
	err := c.Wait()
	s.t.Logf("%s\n%s", strings.Join(c.Args, " "), &c.progress)
	if c.ProcessState.ExitCode() != exitCode {
		s.t.Errorf("it ended with %v, want the exit code %d", err, exitCode)
	}
	var run struct{ Trials []trial }
	s.must(json.Unmarshal(c.output.Bytes(), &run))
	for _, t := range run.Trials {
		if t.Error != "" {
			s.t.Errorf("%s: %s", t.Name(), t.Error)
		}
		if t.Timeline == nil || t.Timeline.Namespace == s.Namespace {
			continue
		}
		if _, err := s.Kube.CoreV1().Namespaces().Get(s.ctx(), t.Timeline.Namespace, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			s.t.Errorf("%s left its namespace %s: %v", t.Name(), t.Timeline.Namespace, err)
		}
		for _, volume := range everCreated.in(func(namespace string) bool { return namespace == t.Timeline.Namespace }) {
			s.must(local.AwaitNoLeftovers(s.ctx(), volume))
		}
	}
	return run.Trials
}

// trialOf returns the first trial whose rule starts with the text.
func (s *scene) trialOf(trials []trial, rule string) trial {
	s.t.Helper()
	i := slices.IndexFunc(trials, func(t trial) bool { return strings.HasPrefix(t.Rule, rule) })
	if i < 0 {
		s.t.Fatalf("there is no trial of %s", rule)
	}
	return trials[i]
}
