package lint

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/faultcsi/faultcsi/internal/cli/scenario"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// checkScenario reports a scenario's mistakes, or else its rules. The objects that
// follow it in the file are checked as any manifest is.
func (c *checker) checkScenario(content []byte, root *yaml.Node) {
	s, err := scenario.Parse(c.file, content)
	if mistakes, ok := errors.AsType[scenario.Mistakes](err); ok {
		for _, mistake := range mistakes {
			c.findings = append(c.findings, Finding{File: c.file, Line: mistake.Line, Problem: mistake.Text})
		}
		return
	} else if err != nil {
		c.findings = append(c.findings, Finding{File: c.file, Problem: err.Error()})
		return
	}
	for i, node := range stepsIn(root) {
		if step := s.Steps[i]; step.Verb == scenario.Inject || step.Verb == scenario.InjectNode {
			rules, _ := faults.Parse(step.Argument) // The scenario's parser has checked them.
			for _, rule := range rules {
				c.findings = append(c.findings, Finding{File: c.file, Line: node.Line, Object: step.Verb, Rule: rule.String()})
			}
		}
	}
}

func stepsIn(root *yaml.Node) []*yaml.Node {
	for _, e := range entries(root) {
		if e.key.Value == "steps" && e.value.Kind == yaml.SequenceNode {
			return e.value.Content
		} else if e.key.Value == "steps" {
			return []*yaml.Node{e.value}
		}
	}
	return nil
}

// isScenario tells one from a Kubernetes object, and from the pipeline of a CI system,
// which has steps too and often one named run. Steps that inject give it away even
// if their key is missing or misspelt.
func isScenario(root *yaml.Node) bool {
	isTelling := func(verb string) bool { return verb != scenario.Run && scenario.IsVerb(verb) }
	injects := func(list *yaml.Node) bool {
		return list.Kind == yaml.SequenceNode && hasVerb(list.Content, func(verb string) bool { return verb == scenario.Inject })
	}
	steps := stepsIn(root)
	switch {
	case text(root, "kind") != "":
		return false
	case len(steps) > 0:
		return hasVerb(steps, isTelling) || text(root, "setup") != "" || text(root, "check") != ""
	}
	return injects(root) || slices.ContainsFunc(entries(root), func(e entry) bool { return injects(e.value) })
}

func hasVerb(steps []*yaml.Node, picks func(string) bool) bool {
	starts := func(node *yaml.Node) bool {
		word, _, _ := strings.Cut(resolve(node).Value, " ")
		return picks(word)
	}
	return slices.ContainsFunc(steps, func(step *yaml.Node) bool {
		return starts(step) || slices.ContainsFunc(entries(resolve(step)), func(e entry) bool { return starts(e.key) })
	})
}
