package faulttest

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// provisionerKey is the annotation in which Kubernetes notes a claim's provisioner.
const provisionerKey = "volume.kubernetes.io/storage-provisioner"

// layer is an object that may hold rules.
type layer struct {
	Target
	meta *metav1.ObjectMeta
}

func (l layer) text() (text string, set bool) {
	text, set, _ = faults.RulesIn(l.meta.Annotations)
	return text, set
}

// parse reads rules as the driver does, for which a misspelt key on the layer makes any invalid.
func (l layer) parse(text string) ([]faults.Rule, error) {
	if _, _, badKey := faults.RulesIn(l.meta.Annotations); badKey != nil {
		return nil, badKey
	}
	return faults.Parse(text)
}

// subject is one volume or node, with the objects that decide its rules. Those
// that do not exist, or that we may not read, are nil. A subject with only a
// namespace stands for the claims that it does not have yet.
type subject struct {
	volume    *corev1.PersistentVolume
	claim     *corev1.PersistentVolumeClaim
	namespace *corev1.Namespace
	node      *corev1.Node
}

// layers lists the subject's objects, strongest first.
func (s *subject) layers() []layer {
	var layers []layer
	if s.volume != nil {
		layers = append(layers, layer{Volume(s.volume.Name), &s.volume.ObjectMeta})
	}
	if s.claim != nil {
		layers = append(layers, layer{Claim(s.claim.Namespace, s.claim.Name), &s.claim.ObjectMeta})
	}
	if s.namespace != nil {
		layers = append(layers, layer{Namespace(s.namespace.Name), &s.namespace.ObjectMeta})
	}
	if s.node != nil {
		layers = append(layers, layer{Node(s.node.Name), &s.node.ObjectMeta})
	}
	return layers
}

// index finds the layer of a kind, or returns -1.
func (s *subject) index(kind faults.Source) int {
	return slices.IndexFunc(s.layers(), func(l layer) bool { return l.Kind == kind })
}

// home is the object that names the subject and carries its status.
func (s *subject) home() layer { return s.layers()[max(s.index(faults.FromClaim), 0)] }

func (s *subject) released() bool { return s.volume != nil && s.claim == nil }

// served reports whether some node's driver answers for the subject.
func (s *subject) served() bool {
	switch {
	case s.volume != nil:
		return isOurs(s.volume)
	case s.claim != nil:
		return s.claim.Spec.VolumeName != "" && s.claim.Annotations[provisionerKey] == faults.DriverName
	}
	return s.node != nil
}

func (s *subject) status() (faults.Status, bool) {
	status, err := faults.ParseStatus(s.home().meta.Annotations[faults.StatusKey])
	return status, err == nil
}

// annotated returns the first annotation that is set, from a layer down.
func (s *subject) annotated(from int) (text string, source faults.Source) {
	for _, l := range s.layers()[from:] {
		if text, set := l.text(); set {
			return text, l.Kind
		}
	}
	return "", ""
}

// rules returns the text that is, or is about to be, in force.
func (s *subject) rules() (text string, source faults.Source) {
	if text, source := s.annotated(0); source != "" {
		return text, source
	}
	// Only the driver knows what comes from parameters and from objects that we do not see.
	if status, _ := s.status(); s.index(status.Source) < 0 {
		return status.Text, status.Source
	}
	return "", ""
}

// answered reports whether the status is about the rules as they are now.
func (s *subject) answered() bool {
	text, source := s.rules()
	status, written := s.status()
	if !written {
		return !holdsRules(text) // a claim that never had rules gets no status
	}
	if s.hiddenVolumeOverrides() {
		return true
	}
	return status.Text == text && status.Source == source
}

func (s *subject) hiddenVolumeOverrides() bool {
	status, _ := s.status()
	return status.Source == faults.FromVolume && s.volume == nil
}

// holdsRules is false for text such as "none", and true for invalid text.
func holdsRules(text string) bool {
	rules, err := faults.Parse(text)
	return err != nil || len(rules) > 0
}

// awaitAnswer is what to tell a caller whose time runs out on this subject.
func (s *subject) awaitAnswer() error {
	return notYet(`the driver has not answered for %s: see whether it runs with "kubectl get pods -n %s -o wide"`, s.home(), names.Namespace)
}
