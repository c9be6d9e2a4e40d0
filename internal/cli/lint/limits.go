package lint

import (
	"fmt"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
)

// The limits on what Check reads. A YAML node takes a hundred times the room of its text.
const (
	// maxFile is the most bytes in a file.
	maxFile = 32 << 20
	// maxDocument is the most that the API server takes in one request.
	maxDocument = 3 << 20
	maxDepth    = 200
	maxFindings = 10_000
)

var (
	errFileTooLarge     = fmt.Errorf("it is larger than the limit of %d MiB", maxFile>>20)
	errDocumentTooLarge = fmt.Errorf("a document, with its aliases expanded, is larger than the limit of %d MiB", maxDocument>>20)
	errTooManyFindings  = fmt.Errorf("it has more than the limit of %d rules and problems", maxFindings)
)

// shapeCheck refuses a document that is not safe to walk. The YAML library makes such
// checks only as it decodes into maps, and then reports every pair of equal keys.
type shapeCheck struct {
	size      int
	ancestors []*yaml.Node
}

func (c *shapeCheck) visit(node *yaml.Node) error {
	if node.Kind == yaml.AliasNode && slices.Contains(c.ancestors, node.Alias) {
		return fmt.Errorf("line %d: the anchor %.64q contains itself", node.Line, node.Value)
	}
	node = resolve(node)
	c.size += 1 + len(node.Value)
	if c.size > maxDocument {
		return errDocumentTooLarge
	}
	if len(c.ancestors) > maxDepth {
		return fmt.Errorf("line %d: it is nested deeper than the limit of %d levels", node.Line, maxDepth)
	}
	if err := checkKeys(node); err != nil {
		return err
	}
	c.ancestors = append(c.ancestors, node)
	for _, child := range node.Content {
		if err := c.visit(child); err != nil {
			return err
		}
	}
	c.ancestors = c.ancestors[:len(c.ancestors)-1]
	return nil
}

func checkKeys(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return nil
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, line := resolve(pair[0]), pair[0].Line
		if key.Kind != yaml.ScalarNode {
			return fmt.Errorf("line %d: a key must be text", line)
		}
		if first, twice := lines[key.Value]; twice {
			return fmt.Errorf("line %d: the key %.64q is already defined at line %d", line, key.Value, first)
		}
		lines[key.Value] = line
	}
	return nil
}

// documentReader stops the parser within a document that is too large.
type documentReader struct {
	rest []byte
	// read counts the bytes since the caller last set it to zero.
	read int
}

func (r *documentReader) overrun() bool { return r.read > maxDocument }

func (r *documentReader) Read(into []byte) (int, error) {
	if r.overrun() {
		return 0, errDocumentTooLarge
	}
	if len(r.rest) == 0 {
		return 0, io.EOF
	}
	n := copy(into, r.rest)
	r.rest, r.read = r.rest[n:], r.read+n
	return n, nil
}
