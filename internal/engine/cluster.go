package engine

import (
	"context"
	"fmt"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Ref ties a volume to its Kubernetes objects. The zero Ref stands for the node.
type Ref struct {
	PersistentVolume string `json:"persistentVolume,omitempty"`
	Namespace        string `json:"namespace,omitempty"`
	Claim            string `json:"claim,omitempty"`
	// Pod is set, in place of Claim, for an inline volume.
	Pod string `json:"pod,omitempty"`
	// UID is the claim's or the pod's. A new claim of the same name has another.
	UID string `json:"uid,omitempty"`
}

// Setting is the rules that one source sets.
type Setting struct {
	Text string `json:"text"`
	// BadKey says what is wrong with a key that was meant to hold rules.
	BadKey string `json:"badKey,omitempty"`
}

// Observation is one version of an object that can carry rules.
type Observation struct {
	Source faults.Source
	// Ref has the fields that the object gives: all for a PersistentVolume, the
	// claim's for a claim, and the Namespace for a namespace.
	Ref Ref
	// Volume is a PersistentVolume's handle.
	Volume storage.ID
	// Version orders the observations of one object.
	Version uint64
	// Setting is nil if the object sets no rules.
	Setting *Setting
}

// Report is a status and whom it is for.
type Report struct {
	Ref    Ref
	Status faults.Status
}

// Cluster is what the engine needs of Kubernetes.
type Cluster interface {
	// Fetch reads the Node and a volume's objects as they are now, or as they were
	// last seen if the API server does not answer in time. It leaves out those
	// that do not exist.
	Fetch(ctx context.Context, ref Ref) []Observation
	// Report asks for a status to be written soon. The volume is empty for the
	// node. Latest gives the status at that time, or false if there is none.
	Report(id storage.ID, latest func() (Report, bool))
	// Warn records a Warning event on a volume's claim.
	Warn(ref Ref, reason, message string)
	// For returns what a fault may ask about a volume.
	For(Ref) faults.Cluster
}

type noCluster struct{}

func (noCluster) Fetch(context.Context, Ref) []Observation { return nil }
func (noCluster) Report(storage.ID, func() (Report, bool)) {}
func (noCluster) Warn(Ref, string, string)                 {}
func (noCluster) For(Ref) faults.Cluster                   { return noCluster{} }
func (noCluster) MarkFailed(context.Context, error) error  { return nil }
func (noCluster) UnmarkFailed(context.Context) error       { return nil }
func (noCluster) FindEndpoints(_ context.Context, name string) error {
	return fmt.Errorf("endpoints %q not found", name)
}

// Observe tells the engine of a change to an object, which need not be one of
// its own. A deleted object is observed as it last was.
func (e *Engine) Observe(o Observation) {
	for _, s := range e.subjects() {
		if s.observe(o) {
			go s.refresh(e.background)
		}
	}
}

// refresh reads the rules afresh, so that a call obeys an annotation that was
// written just before it.
func (s *subject) refresh(ctx context.Context) {
	// The second round is for a volume that has been bound to another claim.
	for range 2 {
		rebound := false
		for _, o := range s.engine.Cluster.Fetch(ctx, s.ref()) {
			s.engine.node.observe(o)
			rebound = s.observe(o) || rebound
		}
		if !rebound {
			return
		}
	}
}

func (s *subject) concerns(o Observation) bool {
	if s.volume == nil {
		return o.Source == faults.FromNode
	}
	ref := s.notes.Ref
	switch o.Source {
	case faults.FromVolume:
		return o.Volume == s.volume.ID()
	case faults.FromClaim:
		return o.Ref.UID == ref.UID
	case faults.FromNamespace:
		return o.Ref.Namespace == ref.Namespace
	case faults.FromNode, faults.FromParameters:
	}
	return false
}

// observe reports whether the volume now belongs to other objects, whose rules
// have yet to be read.
func (s *subject) observe(o Observation) (rebound bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.concerns(o) || o.Version < s.versions[o.Source] {
		return false
	}
	s.versions[o.Source] = o.Version
	changed := s.notes.set(o.Source, o.Setting)
	if o.Source == faults.FromVolume {
		ref := o.Ref
		if ref.UID == "" { // It is unbound, and the last claim's rules still hold.
			ref = s.notes.Ref
			ref.PersistentVolume = o.Ref.PersistentVolume
		}
		if rebound = ref.UID != s.notes.Ref.UID; rebound {
			for _, source := range []faults.Source{faults.FromClaim, faults.FromNamespace} {
				s.notes.set(source, nil)
				delete(s.versions, source)
			}
		}
		changed = changed || ref != s.notes.Ref
		s.notes.Ref = ref
	}
	if changed {
		s.logFailure("storing the rules", s.applySettings())
	}
	s.report() // The object may have lost its status, or be gone.
	return rebound
}
