// Package lint finds the rules in Kubernetes manifests and scenarios and checks them,
// as far as that can be done with no cluster.
package lint

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Finding is one rule that is in order, one problem, or something that was passed over.
type Finding struct {
	File string `json:"file"`
	Line int    `json:"line,omitempty"`
	// Object is KIND/NAME of the manifest's object.
	Object string `json:"object,omitempty"`
	// Rule is the canonical text.
	Rule    string `json:"rule,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Skipped says why some files were not checked.
	Skipped string `json:"skipped,omitempty"`
}

func (f Finding) String() string {
	parts := []string{strings.TrimSuffix(fmt.Sprintf("%s:%d", f.File, f.Line), ":0"), "ok", f.Object, f.Rule, f.Problem, f.Skipped}
	if f.Problem != "" {
		parts[1] = "error"
	} else if f.Skipped != "" {
		parts[1] = "skipped"
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

// Check reads YAML or JSON documents. The file's name is only for the findings.
func Check(file string, content []byte) []Finding {
	c := checker{file: file}
	if err := c.readAll(content); err != nil {
		return append(c.findings, Finding{File: file, Problem: err.Error()})
	}
	return c.findings
}

func (c *checker) readAll(content []byte) error {
	if len(content) > maxFile {
		return errFileTooLarge
	}
	input := &documentReader{rest: content}
	first := true
	for decoder := yaml.NewDecoder(input); ; input.read = 0 {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return nil
		case input.overrun():
			return errDocumentTooLarge
		case err != nil:
			return fmt.Errorf("%w%s", err, pastingHint(content))
		}
		if err := new(shapeCheck).visit(&document); err != nil {
			return fmt.Errorf("%w%s", err, pastingHint(content))
		}
		for _, root := range document.Content {
			if first && isScenario(root) {
				c.checkScenario(content, root)
			} else {
				c.walk(place{}, root)
			}
			first = first && root.ShortTag() == "!!null"
		}
		if len(c.findings) > maxFindings {
			return errTooManyFindings
		}
	}
}

// pastingHint points at what a template, or copying from a web page, leaves in a
// file, since the parser's errors do not name it.
func pastingHint(content []byte) string {
	number := 0
	for line := range strings.Lines(string(content)) {
		number++
		switch {
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence: delete it)", number)
		case strings.Contains(line, "{{ "), strings.Contains(line, "{{-"):
			return fmt.Sprintf(` (line %d is a template's: lint what "helm template" prints)`, number)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf(" (line %d has a no-break space: type a plain one)", number)
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf(" (line %d is indented with a tab: use spaces)", number)
		}
	}
	return ""
}

type checker struct {
	file     string
	findings []Finding
}

func (c *checker) walk(at place, node *yaml.Node) {
	if len(c.findings) > maxFindings {
		return
	}
	node = resolve(node)
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			c.walk(at, item)
		}
		return
	}
	if strings.HasPrefix(node.Value, faults.RulesKey) && (strings.HasSuffix(at.path, "annotations") || at.path == "parameters") {
		c.findings = append(c.findings, Finding{
			File: c.file, Line: node.Line, Object: at.objectName(),
			Problem: fmt.Sprintf("this is text and not a key: follow %s with a colon and a plain space", faults.RulesKey),
		})
	}
	at = at.enter(node)
	if refused := c.checkClass(at, node); refused {
		return
	}
	for _, e := range entries(node) {
		if e.key.Value == faults.RulesKey || faults.CheckKey(e.key.Value) != nil {
			c.checkEntry(at, e)
		} else {
			c.walk(at.below(e.key.Value), e.value)
		}
	}
}

func (c *checker) checkEntry(at place, e entry) {
	report := func(rule string, problem error) {
		finding := Finding{File: c.file, Line: e.key.Line, Object: at.objectName(), Rule: rule}
		if problem != nil {
			finding.Problem = problem.Error()
		}
		c.findings = append(c.findings, finding)
	}
	list, err := parseEntry(e)
	if err != nil {
		report("", err)
		return
	}
	source, err := at.source()
	if err != nil {
		report("", err)
		return
	}
	if list.Inherit != nil {
		report(list.Inherit.String(), nil)
	} else if len(list.Rules) == 0 {
		report(faults.None, nil)
	}
	for _, rule := range list.Rules {
		report(rule.String(), errors.Join(rule.CheckSource(source), at.checkShape(rule)))
	}
}

func parseEntry(e entry) (faults.List, error) {
	if err := faults.CheckKey(e.key.Value); err != nil {
		return faults.List{}, err
	}
	if e.value.Kind != yaml.ScalarNode {
		return faults.List{}, fmt.Errorf(`the value must be text: write "%s: |" and then one rule a line`, faults.RulesKey)
	}
	if e.value.Tag == "!!null" {
		return faults.List{}, fmt.Errorf("the value is missing: write a rule, or %s", faults.None)
	}
	return faults.ParseList(e.value.Value)
}
