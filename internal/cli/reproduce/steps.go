package reproduce

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// An example's annotation is a short form of a scenario's steps. It leaves unsaid what
// the fault's declaration and the example's one claim say. examples/README.md describes it.

// onClaim are the verbs that act on the example's claim. The others act on the pod in use.
var onClaim = []string{scenario.Inject, scenario.Expand, scenario.Answer, "never", "see", "usage-above", "usage-below", "delete-claim", "replace-claim"}

// ParseSteps reads the lines of an annotation.
func (e *Example) ParseSteps(lines ...string) (steps []scenario.Step, _ error) {
	pod, lastVerb := "app", ""
	for _, line := range lines {
		verb, argument, _ := strings.Cut(strings.TrimSpace(line), " ")
		argument = strings.TrimSpace(argument)
		switch {
		case verb == "" || strings.HasPrefix(verb, "#"):
			continue
		case verb == "use" && argument != "":
			pod = argument
		case verb == "expect" && argument != "" && lastVerb == "probe":
			steps[len(steps)-1].Expect = argument
		default:
			for _, step := range e.spellOut(scenario.Step{Verb: verb, Argument: argument}) {
				if step.Target = "pod/" + pod; slices.Contains(onClaim, step.Verb) {
					step.Target = "pvc/" + e.Claim.GetName()
				}
				if err := step.Validate(); err != nil {
					return nil, fmt.Errorf("step %q: %w", line, err)
				}
				steps = append(steps, step)
			}
		}
		lastVerb = verb
	}
	return steps, nil
}

func (e *Example) spellOut(step scenario.Step) []scenario.Step {
	symptom := e.Fault.Symptom
	switch step.Verb {
	case scenario.Inject:
		step.Argument = cmp.Or(step.Argument, e.Rules())
	case scenario.Heal: // If the fault has not fired, the symptom had another cause.
		return []scenario.Step{{Verb: scenario.Fired}, step}
	case "run":
		step.Verb = scenario.Exec
	case "recover":
		step.Verb = scenario.Until
	case "probe":
		step.Verb, step.Expect = scenario.Until, symptom.Text
	case "symptom":
		step.Verb, step.Argument = scenario.Answer, symptom.Text
		if symptom.Where == faults.PodEvent || symptom.Where == faults.ClaimEvent || symptom.Where == faults.VolumeEvent {
			step.Verb = scenario.Event
		}
	}
	return []scenario.Step{step}
}
