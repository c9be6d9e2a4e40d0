package scenario

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/faultcsi/faultcsi/internal/cli/report"
)

// Marshal writes the scenario so that Parse reads it back.
func (s *Scenario) Marshal() ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	errs := []error{encoder.Encode(struct {
		Name      *yaml.Node       `yaml:",omitempty"`
		Setup     *yaml.Node       `yaml:",omitempty"`
		Namespace string           `yaml:",omitempty"`
		Workload  []string         `yaml:",omitempty,flow"`
		Selector  string           `yaml:",omitempty"`
		Check     *yaml.Node       `yaml:",omitempty"`
		Patience  time.Duration    `yaml:",omitempty"`
		Steps     []Step           `yaml:""`
		Expect    []report.Verdict `yaml:",omitempty,flow"`
	}{textNode(s.Name), textNode(s.Setup), s.Namespace, s.Workload, s.Selector, textNode(s.Check), s.Patience, s.Steps, s.Expect})}
	for _, object := range s.Objects {
		errs = append(errs, encoder.Encode(object.Object))
	}
	errs = append(errs, encoder.Close())
	return text.Bytes(), errors.Join(errs...)
}

// MarshalYAML writes the verb first, and by itself if there is nothing else to say.
func (s Step) MarshalYAML() (any, error) {
	if s == (Step{Verb: s.Verb}) {
		return s.Verb, nil
	}
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	add := func(key, text string) {
		if text != "" || key == s.Verb {
			mapping.Content = append(mapping.Content, textNode(key), cmp.Or(textNode(text), &yaml.Node{Kind: yaml.ScalarNode}))
		}
	}
	add(s.Verb, s.Argument)
	add("target", s.Target)
	add("expect", s.Expect)
	if s.Timeout != 0 {
		add("timeout", s.Timeout.String())
	}
	return mapping, nil
}

// textNode is nil for no text.
func textNode(text string) *yaml.Node {
	if text == "" {
		return nil
	}
	node := &yaml.Node{}
	node.SetString(text)
	if strings.TrimLeft(text, " \t\n") != text { // which the library cannot read back from a block
		node.Style = yaml.DoubleQuotedStyle
	}
	return node
}

var notInFileNames = regexp.MustCompile(`[^a-z0-9]+`)

// slug makes a name fit for a file or a namespace.
func slug(name string, longest int) string {
	name = notInFileNames.ReplaceAllString(strings.ToLower(name), "-")
	if name = strings.Trim(name[:min(len(name), longest)], "-"); name == "" {
		return "scenario"
	}
	return name
}

// Save writes the scenario to a file in dir that is named after it. A file of that name
// that says something else may be someone's test by now, so it is left alone.
func Save(dir string, s *Scenario) (path string, err error) {
	text, err := s.Marshal()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return "", err
	}
	base := filepath.Join(dir, slug(s.Describe().Name(), 100))
	path = base + ".yaml"
	for n := 2; ; n++ {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err == nil {
			_, err = file.Write(text)
			return path, errors.Join(err, file.Close())
		}
		if !errors.Is(err, fs.ErrExist) {
			return "", err
		}
		if old, _ := os.ReadFile(path); bytes.Equal(old, text) {
			return path, nil
		}
		path = fmt.Sprintf("%s-%d.yaml", base, n)
	}
}
