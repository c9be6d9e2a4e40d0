package faults

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// The most that a glob may have of what makes matching try several ways. Each
// multiplies the work, which is done for every file operation.
const mostAlternatives, mostDoubleStars = 64, 3

// pathGlobKind matches paths inside a volume.
var pathGlobKind = kind[string]{
	placeholder: "GLOB",
	freeText:    true,
	parse: func(text string) (string, error) {
		switch {
		case slices.Contains(strings.Split(text, "/"), ".."):
			return "", errors.New("a path is relative to the volume's root and cannot hold .. as a step")
		case text == "" || !doublestar.ValidatePattern(text):
			return "", errors.New("not a glob such as *.wal, *.{wal,db}, data/** or **/wal/*")
		case alternatives(text) > mostAlternatives || strings.Count(text, "**") > mostDoubleStars:
			return "", errors.New("the glob is too intricate: split it into several rules")
		}
		return text, nil
	},
	format: textKind.format,
}

// alternatives is at least the number of globs that the braces stand for, or else past the limit.
func alternatives(glob string) int {
	count := 1
	for _, group := range strings.Split(glob, "{")[1:] {
		count = min(count*(1+strings.Count(group, ",")), mostAlternatives+1)
	}
	return count
}

// matchPath matches a path relative to the volume's root. A glob with no slash
// matches a name at any depth, and one that ends in a slash all that lies below.
func matchPath(glob, relative string) bool {
	if !strings.Contains(glob, "/") {
		return doublestar.MatchUnvalidated(glob, path.Base(relative))
	}
	return doublestar.MatchUnvalidated(fromRoot(glob), path.Clean(relative))
}

// fromRoot spells a glob that has a slash as paths are spelt: from the root, which is ".".
func fromRoot(glob string) string {
	if strings.HasSuffix(glob, "/") && strings.Trim(glob, "/") != "" {
		glob += "**"
	}
	return path.Clean(strings.TrimLeft(glob, "/"))
}

// Directory returns the deepest directory, from the volume's root, that holds all
// that the rule's path= can match. It is empty if that is the root.
func (r Rule) Directory() string {
	glob, set := pathOption.lookup(r)
	if !set || !strings.Contains(glob, "/") {
		return ""
	}
	directory, _ := doublestar.SplitPattern(fromRoot(glob))
	if directory == "." {
		return ""
	}
	return directory
}
