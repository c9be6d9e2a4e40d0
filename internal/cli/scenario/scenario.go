// Package scenario reads and plays scenarios: short lists of steps that set faults under
// an application, provoke them and heal them. The player works out the verdict, so a
// trial of "faultcsi explore" that is saved as a scenario is judged the same when replayed.
package scenario

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// DefaultPatience is the Patience of a scenario that sets none.
const DefaultPatience = 10 * time.Second

// Scenario is an application, a way to check it, and what to do to it.
type Scenario struct {
	Name string

	// Setup is a shell command that installs the application in a new namespace.
	Setup string
	// Objects are created in a new namespace, before Setup runs.
	Objects []*unstructured.Unstructured

	// Namespace, Workload and Selector choose an application that is running already.
	// With no Workload and no Selector, it is all that has a claim in the namespace.
	Namespace string
	Workload  []string
	Selector  string

	// Check is a shell command that succeeds while the application works. With none,
	// the application works while its pods are ready.
	Check string
	// Patience is how long the application gets to recover once nothing holds it up.
	Patience time.Duration

	Steps []Step
	// Expect, unless empty, lists the verdicts that pass.
	Expect []report.Verdict
}

// Step is one thing to do. The verbs are in verbs.go.
type Step struct {
	Verb, Argument string
	// Target is the claim or workload to act on. It stays in force for the steps that follow.
	Target string
	// Expect is text that a command must print.
	Expect  string
	Timeout time.Duration
}

func (s Step) String() string { return strings.TrimSpace(s.Verb + " " + s.Argument) }

// rules returns those that the step sets.
func (s Step) rules() []faults.Rule {
	if s.Verb != Inject && s.Verb != InjectNode {
		return nil
	}
	rules, _ := faults.Parse(s.Argument) // Parse has reported the error, or else the step will.
	return rules
}

// OwnsNamespace reports whether the scenario plays in a namespace that is made for it.
func (s *Scenario) OwnsNamespace() bool { return s.Setup != "" || len(s.Objects) > 0 }

// NodeWide reports whether the scenario disturbs others that play at the same time.
func (s *Scenario) NodeWide() bool { return s.has(InjectNode) }

func (s *Scenario) has(verb string) bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool { return step.Verb == verb })
}

// watches reports whether the application's health decides the verdict, and not only the steps' own success.
func (s *Scenario) watches() bool {
	return s.Check != "" || s.has(Check) || s.has(Hold) || s.has(Recover)
}

// script returns the steps with all that the file may leave unsaid.
func (s *Scenario) script() []Step {
	steps := slices.Clone(s.Steps)
	if s.OwnsNamespace() && !s.has(Setup) {
		steps = slices.Insert(steps, 0, Step{Verb: Setup})
	}
	if s.watches() {
		// No verdict is true unless the application worked before, and has had its chance to recover.
		setUp := slices.IndexFunc(steps, func(step Step) bool { return step.Verb == Setup })
		first := slices.IndexFunc(steps, func(step Step) bool { return step.Verb == Check || len(step.rules()) > 0 })
		if first > setUp && steps[first].Verb != Check {
			steps = slices.Insert(steps, first, Step{Verb: Check})
		}
		unjudged := false
		for _, step := range steps {
			unjudged = (unjudged || len(step.rules()) > 0) && step.Verb != Recover
		}
		if unjudged {
			steps = append(steps, Step{Verb: Recover})
		}
	}
	target := ""
	for i := range steps {
		if steps[i].Target != "" {
			target = steps[i].Target
		}
		steps[i].Target = target
	}
	return steps
}

// Describe returns a trial that names the scenario's faults, rules and targets, and has no verdict yet.
func (s *Scenario) Describe() report.Trial {
	var names, rules, targets []string
	for _, step := range s.script() {
		for _, rule := range step.rules() {
			names, rules = append(names, rule.Fault.Name), append(rules, rule.String())
			target := step.Target
			if target != "" && !strings.Contains(target, "/") {
				target = "pvc/" + target
			}
			if target != "" && !slices.Contains(targets, target) {
				targets = append(targets, target)
			}
		}
	}
	trial := report.Trial{Title: s.Name, Rule: strings.Join(rules, "; "), Target: strings.Join(targets, ", "), Expected: s.Expect}
	if len(names) > 0 {
		trial.Fault = names[0]
	}
	return trial
}
