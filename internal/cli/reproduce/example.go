// Package reproduce plays the manifests in examples/ on a cluster: it makes a
// fault show, reports what Kubernetes said, heals it and checks the data.
package reproduce

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/faultcsi/faultcsi/examples"
	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// StepsKey is the annotation in which an example's claim declares what to do,
// one step a line. See steps.go.
const StepsKey = "reproduce.faultcsi.io/steps"

// Example is a fault's manifest and its steps.
type Example struct {
	Fault   *faults.Fault
	Objects []*unstructured.Unstructured
	// Claim is the one of Objects that declares the steps.
	Claim *unstructured.Unstructured
	Steps []scenario.Step
}

// Load reads the example of a fault.
func Load(name string) (*Example, error) {
	fault, err := faults.Lookup(name)
	if err != nil {
		return nil, err
	}
	file := fault.Name + ".yaml"
	manifest, err := examples.Manifests.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s has no example: %w", fault.Name, err)
	}
	example := &Example{Fault: fault}
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		object := &unstructured.Unstructured{}
		if err := decoder.Decode(object); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		example.Objects = append(example.Objects, object)
		if script, ok := object.GetAnnotations()[StepsKey]; ok {
			example.Claim = object
			if example.Steps, err = example.ParseSteps(strings.Split(strings.TrimSpace(script), "\n")...); err != nil {
				return nil, fmt.Errorf("%s: %w", file, err)
			}
		}
	}
	if example.Claim == nil {
		return nil, fmt.Errorf("%s: no claim has the annotation %s", file, StepsKey)
	}
	return example, nil
}

// Rules returns the rules that the example sets, on its claim or on a node.
func (e *Example) Rules() string {
	if i := slices.IndexFunc(e.Steps, func(s scenario.Step) bool { return s.Verb == scenario.InjectNode }); i >= 0 {
		return e.Steps[i].Argument
	}
	return strings.TrimSpace(e.Claim.GetAnnotations()[faults.RulesKey])
}

// Object finds an object by a reference such as pod/app or pvc/data.
func (e *Example) Object(reference string) (*unstructured.Unstructured, error) {
	return scenario.FindObject(e.Objects, reference)
}

// Scenario returns the example as the player takes it. The claim has its rules from
// the start unless a step injects them.
func (e *Example) Scenario() *scenario.Scenario {
	objects := slices.Clone(e.Objects)
	if slices.ContainsFunc(e.Steps, func(s scenario.Step) bool { return s.Verb == scenario.Inject && s.Argument == e.Rules() }) {
		claim := e.Claim.DeepCopy()
		unstructured.RemoveNestedField(claim.Object, "metadata", "annotations", faults.RulesKey)
		objects[slices.Index(objects, e.Claim)] = claim
	}
	return &scenario.Scenario{Name: e.Fault.Name, Objects: objects, Steps: e.Steps}
}
