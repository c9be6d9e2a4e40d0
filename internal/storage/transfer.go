package storage

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
)

// A parked copy is a volume that is out of service while it moves between
// nodes. It never changes. It is a directory, so that one rename makes or ends
// it, and its image is a hard link, so that parking and waking copy nothing.
const (
	parkedImage = "image"
	parkedState = "state"
)

// ErrWrongEpoch means that the node's copy of a volume is not the one asked for.
var ErrWrongEpoch = errors.New("the volume is at another epoch")

// Copy names one copy of a volume. Each attempt at a move raises the epoch.
type Copy struct {
	ID    ID
	Epoch uint64
}

// Next is what a copy becomes when it is parked.
func (c Copy) Next() Copy { return Copy{c.ID, c.Epoch + 1} }

// parkedPath returns a parked copy's directory, or a file in it. A Copy comes
// from another node, and this is the one way for its ID into a path.
func (s *Store) parkedPath(c Copy, file string) (string, error) {
	id, err := ParseVolumeID(string(c.ID))
	if err != nil {
		return "", err
	}
	return s.path(parkedDir, fmt.Sprintf("%s.%d", id, c.Epoch), file), nil
}

// Parked lists the parked copies.
func (s *Store) Parked() ([]Copy, error) {
	entries, err := os.ReadDir(s.path(parkedDir))
	var copies []Copy
	for _, entry := range entries {
		id, digits, _ := strings.Cut(entry.Name(), ".")
		if epoch, err := strconv.ParseUint(digits, 10, 64); err == nil && isID(volumePrefix, id) {
			copies = append(copies, Copy{ID(id), epoch})
		}
	}
	return copies, err
}

// ParkedState reads the state of a parked copy.
func (s *Store) ParkedState(c Copy) (State, error) {
	path, err := s.parkedPath(c, parkedState)
	if err != nil {
		return State{}, err
	}
	state, err := journal.New[State](path).Read()
	if errors.Is(err, os.ErrNotExist) {
		err = failf(ErrWrongEpoch, "node %s has no parked copy of volume %s at epoch %d", s.Node, c.ID, c.Epoch)
	}
	return state, err
}

// Newest returns the node's latest copy of a volume and whether it is parked, or
// ErrNotFound. Without the volume's lock it may miss a copy that is being parked.
func (s *Store) Newest(id ID) (newest Copy, parked bool, err error) {
	copies, err := s.Parked()
	if err != nil {
		return Copy{}, false, err
	}
	newest.ID = id
	v, err := s.Get(id)
	if err == nil {
		newest.Epoch = v.State().Epoch
	}
	for _, c := range copies {
		if c.ID == id && c.Epoch > newest.Epoch {
			newest, parked, err = c, true, nil
		}
	}
	return newest, parked, err
}

// Park takes a volume out of service, as the copy c.Next(). It refuses while
// the volume has a device. The caller holds its lock.
func (s *Store) Park(c Copy) error {
	newest, parked, err := s.Newest(c.ID)
	switch {
	case err != nil:
		return err
	case parked && newest == c.Next():
		return s.Delete(c.ID) // In case an earlier attempt failed at that.
	case parked || newest != c:
		return s.wrongEpoch(c)
	}
	v, err := s.Get(c.ID)
	if err != nil {
		return err
	}
	if v.Attached() || len(v.devices()) > 0 {
		return v.inUse()
	}
	return s.takeOut(v, func() error {
		state := *v.State()
		state.Epoch++
		if err := s.makeParked(c.Next(), state, func(image string) error { return s.link(v.imagePath(), image) }); err != nil {
			return err
		}
		return removeStored(v.imagePath(), v.statePath())
	})
}

// link works on a full disk, from which a volume must be able to move away.
func (s *Store) link(existing, path string) error {
	return s.Spare.Lend(func() error { return os.Link(existing, path) })
}

// makeParked builds a parked copy aside, and makes it appear whole and durable or not at all.
func (s *Store) makeParked(c Copy, state State, makeImage func(path string) error) error {
	parked, err := s.parkedPath(c, "")
	if err != nil {
		return err
	}
	dir, err := s.makeScratch("park")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := makeImage(filepath.Join(dir, parkedImage)); err != nil {
		return err
	}
	file := journal.New[State](filepath.Join(dir, parkedState))
	file.Spare = s.Spare
	if err := file.Write(state, journal.SurvivesPowerLoss); err != nil {
		return err
	}
	// A copy that is there already is the same, since a volume has just one content at each epoch.
	err = s.Spare.Lend(func() error { return os.Rename(dir, parked) })
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return journal.SyncDir(s.path(parkedDir))
}

// Wake puts a parked copy into service, unless it is already. The caller holds the volume's lock.
func (s *Store) Wake(c Copy) error {
	newest, parked, err := s.Newest(c.ID)
	switch {
	case err != nil:
		return err
	case newest != c:
		return s.wrongEpoch(c)
	case !parked:
		return s.DropParked(c)
	}
	state, err := s.ParkedState(c)
	if err != nil {
		return err
	}
	// What is here under this ID is older: a reservation, or the work of a create call that nobody waited for.
	if err := s.Delete(c.ID); err != nil {
		return err
	}
	v := s.newVolume(c.ID)
	v.state.Store(&state)
	draft := v.imagePath() + journal.Temporary
	image, err := s.parkedPath(c, parkedImage)
	if err != nil {
		return err
	}
	if err := errors.Join(removeIfThere(draft), s.link(image, draft)); err != nil {
		return err
	}
	if err := v.file.WriteThen(state, journal.SurvivesPowerLoss, func() error { return os.Rename(draft, v.imagePath()) }); err != nil {
		return err
	}
	s.mu.Lock()
	s.volumes[c.ID] = v
	s.mu.Unlock()
	return s.DropParked(c)
}

// DropParked deletes a parked copy, if it is there.
func (s *Store) DropParked(c Copy) error {
	parked, err := s.parkedPath(c, "")
	if err != nil {
		return err
	}
	if _, err := os.Lstat(parked); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	// The rename keeps a kill from leaving half a copy.
	doomed, err := s.makeScratch("drop")
	if err != nil {
		return err
	}
	err = s.Spare.Lend(func() error { return os.Rename(parked, filepath.Join(doomed, "copy")) })
	if errors.Is(err, os.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, os.RemoveAll(doomed))
}

// Discard deletes a volume with all its parked copies. The caller holds its lock.
func (s *Store) Discard(id ID) error {
	copies, err := s.Parked()
	for _, c := range slices.DeleteFunc(copies, func(c Copy) bool { return c.ID != id }) {
		err = errors.Join(err, s.DropParked(c))
	}
	return errors.Join(err, s.Delete(id))
}

func (s *Store) wrongEpoch(c Copy) error {
	return failf(ErrWrongEpoch, "node %s does not have volume %s at epoch %d", s.Node, c.ID, c.Epoch)
}

// settleTransfers finishes a Park or a Wake that a kill cut short, which left a
// volume both parked and in service. It runs once the volumes are loaded.
func (s *Store) settleTransfers() error {
	copies, err := s.Parked()
	for _, c := range copies {
		v := s.volumes[c.ID]
		if v == nil {
			continue
		}
		switch {
		case v.State().Epoch >= c.Epoch:
			err = errors.Join(err, s.DropParked(c))
		case v.State().Epoch+1 == c.Epoch && !v.Attached():
			err = errors.Join(err, s.Delete(c.ID))
		}
	}
	if journal.IsDiskFull(err) {
		return nil // The driver must start, and the next Park or Wake finishes this too.
	}
	return err
}
