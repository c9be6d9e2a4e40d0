package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/faultcsi/faultcsi/internal/cli/report"
	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// The most that a file may hold.
const (
	maxBytes = 1 << 20
	maxSteps = 1000
)

var verdicts = []report.Verdict{report.Unharmed, report.Recovered, report.NeedsRestart, report.Broken, report.NotFired, report.Skipped}

// Load reads a scenario's file.
func Load(path string) (*Scenario, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return nil, err
	}
	return Parse(path, data)
}

// Parse reads a scenario, which is a file's first YAML document, and the objects that
// follow it. The error has a line for each mistake, which starts with the name of the file.
func Parse(file string, data []byte) (*Scenario, error) {
	if len(data) > maxBytes {
		return nil, fmt.Errorf("%s: a scenario may take up to 1 MiB", file)
	}
	var documents []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", file, err)
		}
		if root := document.Content[0]; !isNull(root) {
			documents = append(documents, root)
		}
	}
	if len(documents) == 0 {
		return nil, fmt.Errorf("%s: the file is empty, and a scenario needs steps", file)
	}
	p := &parser{file: file}
	s := &Scenario{}
	for _, document := range documents[1:] {
		s.Objects = append(s.Objects, p.object(document))
	}
	p.scenario(documents[0], s)
	if len(p.mistakes) > 0 {
		return nil, p.mistakes
	}
	return s, nil
}

// Mistake is one thing that is wrong in a file.
type Mistake struct {
	File string
	Line int
	Text string
}

// Mistakes is the error for a file that is YAML, but no valid scenario.
type Mistakes []Mistake //nolint:errname // It is a list, and named as one.

func (all Mistakes) Error() string {
	lines := make([]string, len(all))
	for i, m := range all {
		lines[i] = fmt.Sprintf("%s:%d: %s", m.File, m.Line, m.Text)
	}
	return strings.Join(lines, "\n")
}

// parser goes on after a mistake, so that one reading finds them all.
type parser struct {
	file     string
	mistakes Mistakes
}

func (p *parser) fail(at *yaml.Node, format string, args ...any) {
	p.mistakes = append(p.mistakes, Mistake{p.file, at.Line, fmt.Sprintf(format, args...)})
}

func (p *parser) scenario(root *yaml.Node, s *Scenario) {
	if root.Kind != yaml.MappingNode {
		p.fail(root, "a scenario is a mapping, with a list under the key steps")
		return
	}
	var steps []*yaml.Node
	for _, e := range p.entries(root) {
		switch e.key.Value {
		case "name":
			s.Name = p.text(e)
		case "setup":
			s.Setup = p.text(e)
		case "namespace":
			s.Namespace = p.text(e)
		case "workload":
			for _, item := range items(e.value) {
				s.Workload = append(s.Workload, p.target(entry{e.key, item}))
			}
		case "selector":
			s.Selector = p.text(e)
			if _, err := labels.Parse(s.Selector); err != nil {
				p.fail(e.value, "selector: %v", err)
			}
		case "check":
			s.Check = p.text(e)
		case "patience":
			s.Patience = p.duration(e)
		case "steps":
			steps = items(e.value)
		case "expect":
			for _, item := range items(e.value) {
				s.Expect = append(s.Expect, p.verdict(entry{e.key, item}))
			}
		case "kind":
			p.fail(e.key, "this is a Kubernetes object: the scenario comes first, and its objects after it")
			return
		default:
			p.fail(e.key, "unknown key %.64q: choose from name, setup, namespace, workload, selector, check, patience, steps, expect", e.key.Value)
		}
	}
	if s.OwnsNamespace() && (s.Namespace != "" || s.Selector != "" || len(s.Workload) > 0) {
		p.fail(root, "namespace, workload and selector choose a running application, but with setup or objects the scenario makes its own")
	}
	if len(steps) == 0 || len(steps) > maxSteps {
		p.fail(root, "a scenario needs from 1 to %d steps", maxSteps)
		return
	}
	for _, node := range steps {
		step := p.step(node)
		if err := s.checkPlace(step); err != nil {
			p.fail(node, "%s %v", step.Verb, err)
		}
		s.Steps = append(s.Steps, step)
	}
}

// checkPlace says why a step cannot follow those that the scenario has so far.
func (s *Scenario) checkPlace(step Step) error {
	switch v := verbs[step.Verb]; {
	case v.ownNamespace && !s.OwnsNamespace():
		return errors.New("needs a namespace of the scenario's own: give the key setup, or objects")
	case v.needsRule && !s.has(Inject) && !s.has(InjectNode) && len(s.Objects) == 0:
		return errors.New("comes before any rule is injected")
	case step.Verb == "check-data" && !s.has("write-data"):
		return errors.New("comes before any write-data")
	case step.Verb == Create && step.Argument != "":
		_, err := FindObject(s.Objects, step.Argument)
		return err
	case step.Verb == Restore && !s.has(Snapshot):
		return errors.New("comes before any snapshot")
	case step.Verb == Setup && slices.ContainsFunc(s.Steps, func(earlier Step) bool { return earlier.Verb != Inject && earlier.Verb != Run }):
		return errors.New("comes once, and only inject and run may come before it")
	}
	return nil
}

// step reads "VERB ARGUMENT", or a mapping with the verb as one of its keys.
func (p *parser) step(node *yaml.Node) (step Step) {
	switch node.Kind {
	case yaml.ScalarNode:
		verb, argument, _ := strings.Cut(strings.TrimSpace(node.Value), " ")
		step.Verb, step.Argument = verb, strings.TrimSpace(argument)
	case yaml.MappingNode:
		for _, e := range p.entries(node) {
			switch {
			case e.key.Value == "target":
				step.Target = p.target(e)
			case e.key.Value == "expect":
				step.Expect = p.text(e)
			case e.key.Value == "timeout":
				step.Timeout = p.duration(e)
			case step.Verb != "":
				p.fail(e.key, "a step has one verb, and the keys target, expect and timeout, but %.64q follows %.64q", e.key.Value, step.Verb)
			case isNull(e.value):
				step.Verb = e.key.Value
			default:
				step.Verb, step.Argument = e.key.Value, p.text(e)
			}
		}
	}
	if err := step.Validate(); err != nil {
		p.fail(node, "%v", err)
	}
	return step
}

// Validate says what is wrong with a step, wherever it stands.
func (s Step) Validate() error {
	switch v, known := verbs[s.Verb]; {
	case !known:
		return fmt.Errorf("unknown step %.64q: choose from %s", s.Verb, strings.Join(slices.Sorted(maps.Keys(verbs)), ", "))
	case v.argument == required && s.Argument == "":
		return fmt.Errorf("%s needs an argument", s.Verb)
	case v.argument == none && s.Argument != "":
		return fmt.Errorf("%s takes no argument", s.Verb)
	case !v.prints && s.Expect != "":
		return fmt.Errorf("%s prints nothing to expect", s.Verb)
	case v.parse != nil && s.Argument != "":
		if err := v.parse(s.Argument); err != nil {
			return fmt.Errorf("%s: %w", s.Verb, err)
		}
	}
	return nil
}

func (p *parser) object(root *yaml.Node) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	text, err := yaml.Marshal(root)
	if err == nil {
		err = kubeyaml.Unmarshal(text, &object.Object)
	}
	if err != nil || object.GetAPIVersion() == "" || object.GetKind() == "" || object.GetName() == "" {
		p.fail(root, "a document after the first must be a Kubernetes object, with apiVersion, kind and metadata.name")
	} else if object.GetNamespace() != "" {
		p.fail(root, "%s %s must not name a namespace, since the scenario makes its own", object.GetKind(), object.GetName())
	}
	return object
}

// entry is a key of a mapping, and its value.
type entry struct{ key, value *yaml.Node }

func (p *parser) entries(mapping *yaml.Node) (all []entry) {
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		if seen[pair[0].Value] {
			p.fail(pair[0], "the key %.64q comes twice", pair[0].Value)
			continue
		}
		seen[pair[0].Value] = true
		all = append(all, entry{pair[0], unalias(pair[1])})
	}
	return all
}

// items takes a single value as a list of one.
func items(node *yaml.Node) (all []*yaml.Node) {
	if node.Kind != yaml.SequenceNode && !isNull(node) {
		return []*yaml.Node{node}
	}
	for _, item := range node.Content {
		all = append(all, unalias(item))
	}
	return all
}

func unalias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// text takes a value as it was typed, so that the command true is not a boolean.
func (p *parser) text(e entry) string {
	if e.value.Kind != yaml.ScalarNode || isNull(e.value) || strings.TrimSpace(e.value.Value) == "" {
		p.fail(e.value, "%.64s takes text; put it in quotes if it starts with [ or {", e.key.Value)
	}
	return e.value.Value
}

func (p *parser) duration(e entry) time.Duration {
	d, err := ParseDuration(e.value.Value)
	if err != nil {
		p.fail(e.value, "%s: %v", e.key.Value, err)
	}
	return d
}

func (p *parser) target(e entry) string {
	if _, err := faulttest.ParseTarget("", e.value.Value); err != nil {
		p.fail(e.value, "%s: %v", e.key.Value, err)
	}
	return e.value.Value
}

func (p *parser) verdict(e entry) report.Verdict {
	verdict := report.Verdict(e.value.Value)
	if !slices.Contains(verdicts, verdict) {
		p.fail(e.value, "unknown verdict %.64q: choose from %v", verdict, verdicts)
	}
	return verdict
}
