package faulttest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/faultcsi/faultcsi/internal/pods"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Target is an object that rules are written on, or a workload, which stands for its claims.
type Target struct {
	Kind      faults.Source `json:"kind"`
	Namespace string        `json:"namespace,omitempty"`
	Name      string        `json:"name"`
}

// Group is several targets at once.
type Group []Target

// Targets is a [Target] or a [Group].
type Targets interface{ group() Group }

func (t Target) group() Group { return Group{t} }
func (g Group) group() Group  { return g }

// Claim is a PersistentVolumeClaim. Once it is deleted, the target stands for
// the PersistentVolume that it left behind.
func Claim(namespace, name string) Target { return Target{faults.FromClaim, namespace, name} }

// Volume is a PersistentVolume. Its rules override its claim's.
func Volume(name string) Target { return Target{Kind: faults.FromVolume, Name: name} }

// Namespace stands for each claim in it that does not override its rules, including
// those that do not exist yet.
func Namespace(name string) Target { return Target{Kind: faults.FromNamespace, Name: name} }

// Node is a Node, which takes only the node-wide faults.
func Node(name string) Target { return Target{Kind: faults.FromNode, Name: name} }

// Pod stands for the pod's claims, the ephemeral ones too.
func Pod(namespace, name string) Target { return Target{pods.Bare, namespace, name} }

// StatefulSet stands for the claims that it has now, including those kept from a scale-down.
func StatefulSet(namespace, name string) Target { return Target{pods.StatefulSet, namespace, name} }

// Deployment stands for the claims of its template and of its pods.
func Deployment(namespace, name string) Target { return Target{pods.Deployment, namespace, name} }

// Labelled stands for the claims that a label selector matches or, if it matches
// none, for the claims of the pods that it matches.
func Labelled(namespace, selector string) Target { return Target{kindLabels, namespace, selector} }

const kindLabels = "Labels"

// kindNames has kubectl's spellings of each kind. The first is the one that we print.
var kindNames = map[faults.Source]struct {
	resource   string
	spellings  []string
	namespaced bool
}{
	faults.FromClaim:     {"persistentvolumeclaims", []string{"pvc", "pvcs", "persistentvolumeclaim"}, true},
	faults.FromVolume:    {"persistentvolumes", []string{"pv", "pvs", "persistentvolume"}, false},
	faults.FromNamespace: {"namespaces", []string{"namespace", "ns"}, false},
	faults.FromNode:      {"nodes", []string{"node", "no"}, false},
	pods.Bare:            {"pods", []string{"pod", "po"}, true},
	pods.StatefulSet:     {"statefulsets", []string{"statefulset", "sts"}, true},
	pods.Deployment:      {"deployments", []string{"deployment", "deploy"}, true},
}

func kindSpelt(spelling string) (faults.Source, bool) {
	// "kubectl get -o name" adds the group, as in statefulset.apps.
	spelling = strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(spelling), ".apps"), ".v1")
	for kind, names := range kindNames {
		if spelling == names.resource || slices.Contains(names.spellings, spelling) {
			return kind, true
		}
	}
	return "", false
}

// ParseTarget reads a claim's name, or KIND/NAME with any of kubectl's spellings
// of pvc, pod, statefulset, deployment, pv, namespace and node.
func ParseTarget(namespace, text string) (Target, error) {
	const forms = "write a claim's name, or KIND/NAME with pod, statefulset, deployment, pv, namespace or node"
	spelling, name, hasKind := strings.Cut(strings.TrimSpace(text), "/")
	if !hasKind {
		spelling, name = "pvc", spelling
	}
	if name == "" || strings.Contains(name, "/") {
		return Target{}, fmt.Errorf("%q names no object: %s", text, forms)
	}
	kind, known := kindSpelt(spelling)
	if !known {
		return Target{}, fmt.Errorf("%q is no kind of target: %s. Give a namespace with -n, and labels with -l", spelling, forms)
	}
	if !kindNames[kind].namespaced {
		namespace = ""
	}
	return Target{kind, namespace, name}, nil
}

// String returns KIND/NAME, as ParseTarget and kubectl read it, or -l SELECTOR.
func (t Target) String() string {
	if t.Kind == kindLabels {
		return "-l " + t.Name
	}
	return t.kindName() + "/" + t.Name
}

func (t Target) kindName() string {
	if names, known := kindNames[t.Kind]; known {
		return names.spellings[0]
	}
	return string(t.Kind)
}

// String lists the targets.
func (g Group) String() string {
	names := make([]string, len(g))
	for i, target := range g {
		names[i] = target.String()
	}
	return strings.Join(names, ", ")
}

// IsWorkload reports whether the target holds no rules itself, and stands for claims that do.
func (t Target) IsWorkload() bool {
	return t.Kind == pods.Bare || t.Kind == pods.StatefulSet || t.Kind == pods.Deployment || t.Kind == kindLabels
}

func (t Target) check() error {
	names, known := kindNames[t.Kind]
	if t.Name == "" || !known && t.Kind != kindLabels || t.Namespace == "" && (names.namespaced || t.Kind == kindLabels) {
		return fmt.Errorf("the target %q is %w: make one with a function such as Claim or StatefulSet, and leave no name empty", t, ErrNotFound)
	}
	return nil
}

func (t Target) notFound() error {
	if _, isKind := kindSpelt(t.Name); isKind && t.Kind == faults.FromClaim {
		return fmt.Errorf("%s is %w in namespace %s: join a kind and a name with a slash, as in %s/NAME", t, ErrNotFound, t.Namespace, t.Name)
	}
	if t.Namespace == "" {
		return fmt.Errorf(`%s is %w: list them with "kubectl get %s"`, t, ErrNotFound, t.kindName())
	}
	return fmt.Errorf(`%s is %w in namespace %s: list them with "kubectl get %s -A", and choose a namespace with -n`, t, ErrNotFound, t.Namespace, t.kindName())
}

// overlaps reports whether t is one of the others, or the namespace of one.
func (t Target) overlaps(others ...Target) bool {
	return slices.ContainsFunc(others, func(other Target) bool { return t == other || t == Namespace(other.Namespace) })
}

// Scope selects many targets at once.
type Scope struct {
	// Namespace is empty for all namespaces.
	Namespace string
	// Selector picks claims as [Labelled] does. With one, only claims are in scope.
	// Without, so are the namespace itself and the volumes of its deleted claims.
	Selector string
	// Nodes adds the nodes, which every namespace shares.
	Nodes bool
}
