// Package peer is the protocol between the router and the nodes, and among the
// nodes. It carries CSI calls to the node that owns a volume, and moves volumes.
//
// peerpb/peer.proto defines the messages. No ID leaves this package unchecked,
// in a request or in an answer, because IDs become the names of root's files.
package peer

import (
	"fmt"

	"github.com/faultcsi/faultcsi/internal/storage"
)

// Kind tells apart the things that a node stores.
type Kind string

// The kinds. Their values are stored in owner records.
const (
	Volume   Kind = "volume"
	Snapshot Kind = "snapshot"
	Group    Kind = "group"
)

// Ref names a volume, a snapshot or a group snapshot.
type Ref struct {
	Kind Kind
	ID   string
}

// VolumeRef names a volume.
func VolumeRef(id storage.ID) Ref { return Ref{Volume, string(id)} }

// SnapshotRef names a snapshot.
func SnapshotRef(id storage.SnapshotID) Ref { return Ref{Snapshot, string(id)} }

// GroupRef names a group snapshot.
func GroupRef(id storage.GroupID) Ref { return Ref{Group, string(id)} }

func (r Ref) String() string { return string(r.Kind) + " " + r.ID }

// Check fails unless the ID has the form that the driver gives to its kind.
func (r Ref) Check() (err error) {
	switch r.Kind {
	case Volume:
		_, err = parseVolumeID(r.ID)
	case Snapshot:
		_, err = parseSnapshotID(r.ID)
	case Group:
		_, err = parseGroupID(r.ID)
	default:
		err = fmt.Errorf("%w: there is no kind %q", storage.ErrInvalid, r.Kind)
	}
	return err
}
