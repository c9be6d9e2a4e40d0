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

// Narrow returns what is left of the rule's chances on a file with these names.
// They are relative to the volume's root, which is ".".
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
	if !onPath(r, FileRequest{Path: paths[0], OtherPaths: paths[1:]}) {
		return FileChances{}
	}
	return c
}

// chosenCall is FileHooks.When for a fault that strikes each chosen operation once.
func chosenCall(r Rule, req FileRequest) bool { return !req.BytesOnly && chosen(r, req) }

// chosen applies op= and path=.
func chosen(r Rule, req FileRequest) bool {
	ops, named := opOption.lookup(r)
	if named {
		return (slices.Contains(ops, req.Op) || req.Opens && slices.Contains(ops, OpOpen)) && onPath(r, req)
	}
	// Kubelet and the container runtime make these two calls on the root.
	if req.Path == "." && (req.Op == OpStat || req.Op == OpStatfs) {
		return namesRoot(r)
	}
	return onPath(r, req)
}

// onPath reports whether path= is not set, or matches one of the file's names.
func onPath(r Rule, req FileRequest) bool {
	glob, set := pathOption.lookup(r)
	matches := func(name string) bool { return matchPath(glob, name) }
	return !set || matches(req.Path) || slices.ContainsFunc(req.OtherPaths, matches)
}

func namesRoot(r Rule) bool {
	glob, set := pathOption.lookup(r)
	return set && path.Join("/", glob) == "/"
}
