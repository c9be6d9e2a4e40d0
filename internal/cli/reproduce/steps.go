package reproduce

import (
	"context"
	"fmt"
	"strings"
)

// Step is one line of an example's script.
type Step struct {
	Verb     string
	Argument string
	// Expected is the text of an "expect" line after this one. It takes the
	// place of the fault's declared symptom.
	Expected string
}

func (s Step) String() string { return strings.TrimSpace(s.Verb + " " + s.Argument) }

type verb struct {
	do            func(*Player, context.Context, Step) error
	takesArgument bool
}

// verbs are documented in examples/README.md.
var verbs = map[string]verb{
	"inject":      {do: (*Player).inject},
	"inject-node": {do: (*Player).injectNode, takesArgument: true},
	"heal":        {do: (*Player).heal},

	"use":           {do: (*Player).use, takesArgument: true},
	"create":        {do: (*Player).createNamed, takesArgument: true},
	"create-pod":    {do: (*Player).createPod},
	"delete-pod":    {do: (*Player).deletePod},
	"replace-pod":   {do: (*Player).replacePod},
	"reattach":      {do: (*Player).reattach},
	"delete-claim":  {do: (*Player).deleteClaim},
	"replace-claim": {do: (*Player).replaceClaim},
	"expand":        {do: (*Player).expand, takesArgument: true},
	"detached":      {do: (*Player).detached},
	"deleted":       {do: (*Player).deleted},

	"write-data": {do: (*Player).writeData},
	"check-data": {do: (*Player).checkData},
	"run":        {do: (*Player).run, takesArgument: true},
	"probe":      {do: (*Player).probe, takesArgument: true},
	"recover":    {do: (*Player).recover, takesArgument: true},

	"symptom":     {do: (*Player).symptom},
	"event":       {do: (*Player).event, takesArgument: true},
	"answer":      {do: (*Player).answer, takesArgument: true},
	"never":       {do: (*Player).never, takesArgument: true},
	"see":         {do: (*Player).see, takesArgument: true},
	"health":      {do: (*Player).health, takesArgument: true},
	"usage-above": {do: (*Player).usageAbove, takesArgument: true},
	"usage-below": {do: (*Player).usageBelow, takesArgument: true},

	"needs-feature":     {do: (*Player).needsFeature, takesArgument: true},
	"needs-second-node": {do: (*Player).needsSecondNode},
}

// ParseSteps reads one step from each line.
func ParseSteps(lines ...string) ([]Step, error) {
	var steps []Step
	for _, line := range lines {
		name, argument, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name == "" || strings.HasPrefix(name, "#") {
			continue
		}
		step := Step{Verb: name, Argument: strings.TrimSpace(argument)}
		verb, known := verbs[name]
		switch {
		case name == "expect" && step.Argument != "" && len(steps) > 0 && steps[len(steps)-1].Verb == "probe":
			steps[len(steps)-1].Expected = step.Argument
		case name == "expect":
			return nil, fmt.Errorf("step %q: expect takes a text, and follows a probe", step)
		case !known:
			return nil, fmt.Errorf("step %q: no such verb", step)
		case verb.takesArgument && step.Argument == "":
			return nil, fmt.Errorf("step %q needs an argument", step)
		case !verb.takesArgument && step.Argument != "":
			return nil, fmt.Errorf("step %q takes no argument", step)
		default:
			steps = append(steps, step)
		}
	}
	return steps, nil
}
