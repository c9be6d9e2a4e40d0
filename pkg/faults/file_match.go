package faults

import (
	"path"
	"slices"
)

// The options that choose operations in the file layer.
var (
	opOption = newOption("op", listKind(choiceKind("op", FileOps(), nil)),
		"the operations to strike; by default all but the root's stat and statfs")
	pathOption = newOption("path", pathGlobKind,
		"only files that match, from the volume's root; with no slash, a name at any depth")
)

// FileChances says which operations are a rule's chances to fire.
type FileChances struct {
	// Calls are chances once for each call.
	Calls FileOpSet
	// Transfers are chances by their bytes, whenever more than MoreThan of them move.
	Transfers FileOpSet
	MoreThan  int
}

// Include reports whether an operation is a chance.
func (c FileChances) Include(req FileRequest) bool {
	ops := FileOpSet(1) << req.Op
	if req.Opens {
		ops |= 1 << OpOpen
	}
	return c.Calls&ops != 0 && !req.BytesOnly || c.Transfers&ops != 0 && req.Size > c.MoreThan
}

// chosenCalls is FileHooks.On for a fault that strikes each operation that op= names.
func chosenCalls(r Rule) FileChances {
	ops, named := opOption.lookup(r)
	if !named {
		ops = FileOps()
	}
	return FileChances{Calls: NewFileOpSet(ops...)}
}

// HasPath reports whether the rule sets path=.
func (r Rule) HasPath() bool {
	_, set := pathOption.lookup(r)
	return set
}

// Narrow returns what is left of the rule's chances on a file with these names:
// its hard links, or both ends of a rename. They are relative to the root, which is ".".
func (r Rule) Narrow(c FileChances, paths []string) FileChances {
	if paths[0] == "." {
		if namesRoot(r) {
			return c
		}
		// Kubelet and the container runtime make these two calls on the root.
		if _, named := opOption.lookup(r); !named {
			c.Calls &^= NewFileOpSet(OpStat, OpStatfs)
		}
	}
	if !onPath(r, paths) {
		return FileChances{}
	}
	return c
}

// onPath reports whether path= is not set, or matches one of the file's names.
func onPath(r Rule, paths []string) bool {
	glob, set := pathOption.lookup(r)
	return !set || slices.ContainsFunc(paths, func(name string) bool { return matchPath(glob, name) })
}

func namesRoot(r Rule) bool {
	glob, set := pathOption.lookup(r)
	return set && path.Join("/", glob) == "/"
}
