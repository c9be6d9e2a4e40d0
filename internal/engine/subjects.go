package engine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// VolumeHeader is the gRPC metadata in which the router names the volumes of a
// snapshot that another node holds.
const VolumeHeader = "faultcsi-volume"

// VolumesOf returns the volumes that a call is about, in order.
func (e *Engine) VolumesOf(ctx context.Context, request proto.Message) []storage.ID {
	var ids []storage.ID
	named := metadata.ValueFromIncomingContext(ctx, VolumeHeader)
	if name, _ := newVolume(request); name != "" {
		return []storage.ID{storage.IDFor(name)}
	}
	switch r := request.(type) {
	case interface{ GetVolumeId() string }:
		named = []string{r.GetVolumeId()}
	case *csi.CreateVolumeGroupSnapshotRequest:
		named = r.GetSourceVolumeIds()
	case interface{ GetSourceVolumeId() string }:
		named = append(named, r.GetSourceVolumeId())
	case interface{ GetGroupSnapshotId() string }:
		for _, member := range e.Store.Group(storage.GroupID(r.GetGroupSnapshotId())) {
			ids = append(ids, member.Source)
		}
	}
	if r, ok := request.(interface{ GetSnapshotId() string }); ok {
		if snapshot, err := e.Store.Snapshot(storage.SnapshotID(r.GetSnapshotId())); err == nil {
			ids = append(ids, snapshot.Source)
		}
	}
	for _, id := range named {
		if id != "" {
			ids = append(ids, storage.ParseID(id))
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// NameOf returns the name of a call's volume, which is its PersistentVolume's.
func (e *Engine) NameOf(id storage.ID, request proto.Message) string {
	if s, err := e.subject(id); err == nil {
		return cmp.Or(s.ref().PersistentVolume, s.volume.State().Name)
	}
	name, _ := newVolume(request)
	return name
}

// newVolume returns the name and parameters of the volume that a call creates.
func newVolume(request proto.Message) (name string, parameters map[string]string) {
	switch r := request.(type) {
	case *csi.CreateVolumeRequest:
		parameters = map[string]string{}
		maps.Copy(parameters, r.GetParameters())
		maps.Copy(parameters, r.GetMutableParameters())
		return r.GetName(), parameters
	case *csi.NodePublishVolumeRequest:
		if driver.IsInline(r) {
			return storage.InlineName(r.GetVolumeId()), r.GetVolumeContext()
		}
	}
	return "", nil
}

// findSubjects fills in the call's volumes, reserving one that it creates.
func (c *call) findSubjects() error {
	name, parameters := newVolume(c.request)
	if name != "" {
		if _, err := c.engine.Store.Reserve(name); err != nil {
			return err
		}
	}
	for _, id := range c.ids {
		s, err := c.engine.subject(id)
		if errors.Is(err, storage.ErrNotFound) {
			continue
		}
		if err != nil {
			return err
		}
		c.subjects = append(c.subjects, s)
		if err := s.noteCall(parameters); err != nil {
			return err
		}
	}
	return nil
}

// noteCall takes a new volume's rules and claim from its parameters.
func (s *subject) noteCall(parameters map[string]string) error {
	return s.editSettings(func() bool {
		s.lastCall = time.Now()
		if parameters == nil || s.volume.State().Created {
			return false
		}
		s.wake(reservationLife)
		s.notes.set(faults.FromParameters, nil)
		s.notes.setParameters(parameters)
		if s.notes.Ref == (Ref{}) {
			s.notes.Ref = refOf(parameters)
		}
		return true
	})
}

// editSettings is edit for a change that may alter the rules.
func (s *subject) editSettings(change func() bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !change() {
		return nil
	}
	return s.applySettings()
}

// setParameters leaves as it is whatever the parameters do not mention.
func (n *notes) setParameters(parameters map[string]string) {
	if text, set := parameters[faults.RulesKey]; set {
		n.set(faults.FromParameters, &Setting{Text: text})
	}
	if text, set := parameters[faults.FileLayerKey]; set {
		n.AlwaysLayer, _ = faults.ParseFileLayer(text) // driver.Check has refused bad text.
	}
}

func refOf(parameters map[string]string) Ref {
	if pod := parameters[names.PodKey]; pod != "" {
		return Ref{Namespace: parameters[names.PodNamespaceKey], Pod: pod, UID: parameters[names.PodUIDKey]}
	}
	name := parameters[names.VolumeKey]
	return Ref{
		PersistentVolume: name, UID: strings.TrimPrefix(name, names.VolumePrefix),
		Namespace: parameters[names.ClaimNamespaceKey], Claim: parameters[names.ClaimKey],
	}
}

// checkParameterRules refuses invalid rules in a parameter, even while an
// annotation overrides them.
func checkParameterRules(parameters map[string]string) error {
	if _, err := faults.Parse(parameters[faults.RulesKey]); err != nil {
		return invalidRules(faults.FromParameters, err)
	}
	return nil
}

// changesRules reports whether these mutable parameters would change the rules
// that are in force.
func (s *subject) changesRules(parameters map[string]string) bool {
	text, set := parameters[faults.RulesKey]
	return set && s.holds(func() bool {
		source, setting := s.notes.strongest()
		return source == "" || source == faults.FromParameters && setting.Text != text
	})
}

func (s *subject) modify(parameters map[string]string) error {
	return s.editSettings(func() bool {
		s.notes.setParameters(parameters)
		return true
	})
}
