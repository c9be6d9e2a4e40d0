package faulttest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Target is an object that rules are written on.
type Target struct {
	Kind      faults.Source `json:"kind"`
	Namespace string        `json:"namespace,omitempty"`
	Name      string        `json:"name"`
}

// Claim is a PersistentVolumeClaim. Once it is deleted, the target stands for
// the PersistentVolume that it left behind.
func Claim(namespace, name string) Target {
	return Target{Kind: faults.FromClaim, Namespace: namespace, Name: name}
}

// Volume is a PersistentVolume. Its rules override its claim's.
func Volume(name string) Target { return Target{Kind: faults.FromVolume, Name: name} }

// Namespace stands for each claim in it that does not override its rules, including
// those that do not exist yet.
func Namespace(name string) Target { return Target{Kind: faults.FromNamespace, Name: name} }

// Node is a Node, which takes only the node-wide faults.
func Node(name string) Target { return Target{Kind: faults.FromNode, Name: name} }

// ParseTarget reads a claim's name, or KIND/NAME with any of kubectl's spellings
// of pvc, pv, namespace and node.
func ParseTarget(namespace, text string) (Target, error) {
	kind, name, hasKind := strings.Cut(strings.TrimSpace(text), "/")
	if !hasKind {
		kind, name = "pvc", kind
	}
	if name == "" || strings.Contains(name, "/") {
		return Target{}, fmt.Errorf("%q names no object: write CLAIM, pv/NAME, namespace/NAME or node/NAME", text)
	}
	switch strings.ToLower(kind) {
	case "pvc", "persistentvolumeclaim", "persistentvolumeclaims":
		return Claim(namespace, name), nil
	case "pv", "persistentvolume", "persistentvolumes":
		return Volume(name), nil
	case "ns", "namespace", "namespaces":
		return Namespace(name), nil
	case "no", "node", "nodes":
		return Node(name), nil
	}
	return Target{}, fmt.Errorf("rules cannot be set on a %q: write CLAIM, pv/NAME, namespace/NAME or node/NAME, "+
		"and give a claim's namespace with -n", kind)
}

var kindNames = map[faults.Source]struct{ short, resource string }{
	faults.FromClaim:     {"pvc", "persistentvolumeclaims"},
	faults.FromVolume:    {"pv", "persistentvolumes"},
	faults.FromNamespace: {"namespace", "namespaces"},
	faults.FromNode:      {"node", "nodes"},
}

// String returns KIND/NAME, as ParseTarget and kubectl read it.
func (t Target) String() string { return kindNames[t.Kind].short + "/" + t.Name }

// overlaps reports whether t is one of the others, or the namespace of one.
func (t Target) overlaps(others ...Target) bool {
	return slices.ContainsFunc(others, func(other Target) bool { return t == other || t == Namespace(other.Namespace) })
}

// Scope selects many targets at once.
type Scope struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// Selector is a label selector for claims. With one, only claims are in scope.
	// Without, so are the namespace itself and the volumes of its deleted claims.
	Selector string
	// Nodes adds the nodes, which every namespace shares.
	Nodes bool
}
