//go:build e2e

package e2e

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/faultcsi/faultcsi/internal/cli/reproduce"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
)

// performance is a scene that plays a file from examples/ step by step, with
// the code that "faultcsi reproduce" runs.
type performance struct {
	*scene
	example *reproduce.Example
	stepper *scenario.Stepper
}

// variation changes an example before it starts.
type variation func(*scene, *reproduce.Example)

// play starts a fault's example as "kubectl apply" would, with its rules set.
func (s *scene) play(fault string, variations ...variation) performance {
	s.t.Helper()
	example, err := reproduce.Load(fault)
	s.must(err)
	example.Steps = slices.DeleteFunc(example.Steps, func(step scenario.Step) bool { return step.Verb == scenario.Inject })
	for _, vary := range variations {
		vary(s, example)
	}
	stepper, err := scenario.Begin(s.t.Context(), s.Sandbox, example.Scenario())
	s.must(err)
	return performance{s, example, stepper}
}

func (p performance) do(script ...string) {
	p.t.Helper()
	steps, err := p.example.ParseSteps(script...)
	p.must(err)
	for _, step := range steps {
		// The player would see only to the rules that it has set, and tests set their own.
		switch step.Verb {
		case scenario.Fired:
			p.waitFired(p.example.Claim.GetName(), p.example.Fault.Name, 1)
		case scenario.Heal:
			p.heal(p.example.Claim.GetName())
		default:
			p.must(p.stepper.Do(p.t.Context(), step))
		}
	}
}

func ruledBy(rules string) variation {
	return func(s *scene, e *reproduce.Example) {
		s.must(unstructured.SetNestedField(e.Claim.Object, rules, "metadata", "annotations", "faultcsi.io/faults"))
	}
}

func onExt4(*scene, *reproduce.Example) {}

func onXFS(s *scene, e *reproduce.Example) {
	s.must(unstructured.SetNestedField(e.Claim.Object, "faultcsi-xfs", "spec", "storageClassName"))
	s.must(unstructured.SetNestedField(e.Claim.Object, "512Mi", "spec", "resources", "requests", "storage"))
}

func onBlock(s *scene, e *reproduce.Example) {
	s.must(unstructured.SetNestedField(e.Claim.Object, "Block", "spec", "volumeMode"))
	pod, err := e.Object("pod/app")
	s.must(err)
	containers, _, err := unstructured.NestedSlice(pod.Object, "spec", "containers")
	s.must(err)
	container := containers[0].(map[string]any)
	delete(container, "volumeMounts")
	container["volumeDevices"] = []any{map[string]any{"name": "data", "devicePath": "/dev/data"}}
	s.must(unstructured.SetNestedSlice(pod.Object, containers, "spec", "containers"))
}
