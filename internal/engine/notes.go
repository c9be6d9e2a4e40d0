package engine

import (
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// notes are all that is stored about a volume's rules, or the node's.
type notes struct {
	Ref Ref `json:"ref,omitzero"`
	// Settings outlive their objects: DeleteVolume comes after the claim has gone.
	Settings    map[faults.Source]Setting `json:"settings,omitempty"`
	AlwaysLayer bool                      `json:"alwaysLayer,omitempty"`
	// Runs are the last valid rules in order, then those still being undone.
	Runs []*run `json:"runs,omitempty"`
	// Doubtful are the mounts that the caller may believe are not there.
	Doubtful []step `json:"doubtful,omitempty"`
}

// set reports whether the source's setting changed.
func (n *notes) set(source faults.Source, setting *Setting) bool {
	old, wasSet := n.Settings[source]
	if setting == nil {
		delete(n.Settings, source)
		return wasSet
	}
	if n.Settings == nil {
		n.Settings = map[faults.Source]Setting{}
	}
	n.Settings[source] = *setting
	return !wasSet || old != *setting
}

// strongest returns the setting that wins.
func (n *notes) strongest() (faults.Source, Setting) {
	for _, source := range []faults.Source{
		faults.FromNode, faults.FromVolume, faults.FromClaim, faults.FromNamespace, faults.FromParameters,
	} {
		if setting, set := n.Settings[source]; set {
			return source, setting
		}
	}
	return "", Setting{}
}

func decodeNotes(data json.RawMessage) (n notes, err error) {
	if len(data) > 0 {
		err = json.Unmarshal(data, &n)
	}
	return n, err
}

func (e *Engine) loadVolume(v *storage.Volume) (*subject, error) {
	stored, err := decodeNotes(v.State().Rules)
	if err != nil {
		return nil, status.Error(codes.DataLoss, fmt.Sprintf("the stored rules of volume %s cannot be read: %v", v.ID(), err))
	}
	s := &subject{engine: e, volume: v}
	s.store = func(n notes, durability journal.Durability) error {
		data, err := json.Marshal(n)
		if err != nil {
			return err
		}
		// A create that fails leaves nothing behind, unless there are counts to keep.
		if !v.State().Created && !slices.ContainsFunc(n.Runs, (*run).hasHistory) {
			v.DraftRules(data)
			return nil
		}
		return v.SetRules(data, durability)
	}
	s.restore(stored)
	return s, nil
}

// inherit takes on the undoing of damage that was copied from a volume's source.
// The rules that made it stay with the source.
func (s *subject) inherit() error {
	if s.volume == nil || len(s.volume.State().SourceRules) == 0 {
		return nil
	}
	source, err := decodeNotes(s.volume.State().SourceRules)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range source.Runs {
		if r.revive() == nil && r.rule.Fault.OnDisk && len(r.Marks) > 0 {
			r.Debts = nil
			r.remove()
			s.notes.Runs = append(s.notes.Runs, r)
		}
	}
	if err := s.save(journal.SurvivesPowerLoss); err != nil {
		return err
	}
	return s.volume.DropSourceRules()
}
