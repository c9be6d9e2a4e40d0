package storage

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
)

// Snapshot is a full, sparse copy of a volume, which it does not depend on.
type Snapshot struct {
	ID     SnapshotID `json:"id"`
	Source ID         `json:"source"`
	Taken  time.Time  `json:"taken"`
	Content
	Group GroupID `json:"group,omitempty"`
	// GroupSize is how many of the group's snapshots this node should have.
	GroupSize int `json:"groupSize,omitempty"`
	// Rules are the source's State.Rules, as they were when the copy was taken.
	Rules json.RawMessage `json:"notes,omitempty"`
}

func (s *Store) snapshotPath(id SnapshotID, suffix string) string {
	return s.path(snapshotsDir, string(id)+suffix)
}

func (s *Store) loadSnapshots() error {
	ids, err := s.scan(snapshotsDir)
	for _, id := range ids {
		path := s.snapshotPath(SnapshotID(id), stateSuffix)
		snapshot, err := journal.New[Snapshot](path).Read()
		if err == nil && string(snapshot.ID) != id {
			err = fmt.Errorf("%s describes another snapshot", path)
		}
		if err != nil {
			s.markUnreadable(id, err)
			continue
		}
		s.snapshots[snapshot.ID] = &snapshot
	}
	return err
}

// Snapshot returns a snapshot, which must not be changed.
func (s *Store) Snapshot(id SnapshotID) (*Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if snapshot, exists := s.snapshots[id]; exists {
		return snapshot, nil
	}
	return nil, cmp.Or(s.unreadable[string(id)], failf(ErrNotFound, "snapshot %s does not exist", id))
}

// Snapshots returns every snapshot, in the order of their IDs.
func (s *Store) Snapshots() []*Snapshot {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.snapshots), func(a, b *Snapshot) int { return cmp.Compare(a.ID, b.ID) })
}

// Group returns this node's snapshots of a group.
func (s *Store) Group(id GroupID) []*Snapshot {
	return slices.DeleteFunc(s.Snapshots(), func(snapshot *Snapshot) bool { return snapshot.Group != id })
}

// CreateSnapshot copies a volume, whose lock the caller holds.
func (s *Store) CreateSnapshot(name string, source ID) (*Snapshot, error) {
	id := SnapshotIDFor(name)
	end, err := s.locks.begin("Snapshot", string(id))
	if err != nil {
		return nil, err
	}
	defer end()
	snapshot, err := s.Snapshot(id)
	if errors.Is(err, ErrNotFound) {
		snapshot = &Snapshot{ID: id, Source: source}
		return snapshot, s.take([]*Snapshot{snapshot}, nil)
	}
	if err == nil && snapshot.Source != source {
		return nil, failf(ErrConflict, "snapshot %q exists, and is of another volume", name)
	}
	return snapshot, err
}

// CreateGroup copies volumes, whose locks the caller holds, as they all were at
// one instant. It calls allPaused, unless nil, while none can be written to.
func (s *Store) CreateGroup(name string, sources []ID, allPaused func() error) ([]*Snapshot, error) {
	id := GroupIDFor(name)
	end, err := s.locks.begin("Group Snapshot", string(id))
	if err != nil {
		return nil, err
	}
	defer end()
	sources = slices.Compact(slices.Sorted(slices.Values(sources)))
	existing := s.Group(id)
	if len(existing) > 0 && len(existing) == existing[0].GroupSize {
		if len(existing) != len(sources) || slices.ContainsFunc(existing, func(m *Snapshot) bool { return !slices.Contains(sources, m.Source) }) {
			return nil, failf(ErrConflict, "group snapshot %q exists, and is of other volumes", name)
		}
		return existing, nil
	}
	// Members of an attempt that was cut short are from another instant.
	if err := s.remove(existing...); err != nil {
		return nil, err
	}
	var members []*Snapshot
	for _, source := range sources {
		members = append(members, &Snapshot{ID: MemberID(id, source), Source: source, Group: id, GroupSize: len(sources)})
	}
	if err := s.take(members, allPaused); err != nil {
		return nil, errors.Join(err, s.remove(s.Group(id)...))
	}
	return s.Group(id), nil
}

func (s *Store) take(snapshots []*Snapshot, allPaused func() error) error {
	var volumes []*Volume
	var drafts []draftImage
	var files []*os.File
	for _, snapshot := range snapshots {
		v, err := s.Get(snapshot.Source)
		if err != nil {
			return err
		}
		snapshot.Content, snapshot.Rules, snapshot.Taken = v.State().Content, v.State().Rules, time.Now()
		draft, err := newImage(s.snapshotPath(snapshot.ID, imageSuffix), snapshot.imageSize())
		if err != nil {
			return err
		}
		defer draft.discard() // Which does nothing once it is committed.
		volumes, drafts, files = append(volumes, v), append(drafts, draft), append(files, draft.File)
	}
	if err := copyTogether(volumes, files, allPaused); err != nil {
		return err
	}
	for i, snapshot := range snapshots {
		if err := drafts[i].commit(func(publish func() error) error {
			return journal.New[*Snapshot](s.snapshotPath(snapshot.ID, stateSuffix)).WriteThen(snapshot, journal.SurvivesPowerLoss, publish)
		}); err != nil {
			return err
		}
		s.mu.Lock()
		s.snapshots[snapshot.ID] = snapshot
		s.mu.Unlock()
	}
	return nil
}

// DeleteSnapshot removes a snapshot that is not part of a group.
func (s *Store) DeleteSnapshot(id SnapshotID) error {
	end, err := s.locks.begin("Snapshot", string(id))
	if err != nil {
		return err
	}
	defer end()
	snapshot, err := s.Snapshot(id)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case err != nil:
		return err
	case snapshot.Group != "":
		return failf(ErrInvalid, "snapshot %s is part of %s: delete the group", id, snapshot.Group)
	}
	return s.remove(snapshot)
}

// DeleteGroup removes this node's snapshots of a group.
func (s *Store) DeleteGroup(id GroupID) error {
	end, err := s.locks.begin("Group Snapshot", string(id))
	if err != nil {
		return err
	}
	defer end()
	return s.remove(s.Group(id)...)
}

func (s *Store) remove(snapshots ...*Snapshot) error {
	for _, snapshot := range snapshots {
		if err := removeStored(s.snapshotPath(snapshot.ID, imageSuffix), s.snapshotPath(snapshot.ID, stateSuffix)); err != nil {
			return err
		}
		s.mu.Lock()
		delete(s.snapshots, snapshot.ID)
		s.mu.Unlock()
	}
	return nil
}
