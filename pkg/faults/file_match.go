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
