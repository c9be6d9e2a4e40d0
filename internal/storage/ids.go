package storage

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// An ID is a prefix and a hash of a name. So every attempt to create a thing
// arrives at the same one, and it is safe as a file's name. Text from outside
// the process becomes an ID only through one of the Parse functions.
type (
	// ID names a volume.
	ID string
	// SnapshotID names a snapshot.
	SnapshotID string
	// GroupID names a set of snapshots that were taken together.
	GroupID string
)

const (
	volumePrefix   = "vol-"
	snapshotPrefix = "snap-"
	groupPrefix    = "group-"
	hashBytes      = 12
)

// IDFor returns the ID of the volume with a name.
func IDFor(name string) ID { return ID(hashName(volumePrefix, name)) }

// SnapshotIDFor returns the ID of the snapshot with a name.
func SnapshotIDFor(name string) SnapshotID { return SnapshotID(hashName(snapshotPrefix, name)) }

// GroupIDFor returns the ID of the group with a name.
func GroupIDFor(name string) GroupID { return GroupID(hashName(groupPrefix, name)) }

// MemberID returns the ID of a group's snapshot of one volume.
func MemberID(group GroupID, source ID) SnapshotID {
	return SnapshotIDFor(string(group) + "/" + string(source))
}

// InlineName returns the name of the inline volume that kubelet calls id.
func InlineName(id string) string { return "inline/" + id }

// ParseID returns the volume that a CSI caller's ID stands for. Kubelet makes
// up the IDs of inline volumes, so any other text is taken as the name of one.
func ParseID(text string) ID {
	if isID(volumePrefix, text) {
		return ID(text)
	}
	return IDFor(InlineName(text))
}

// ParseVolumeID fails with ErrInvalid unless IDFor could have returned the text.
func ParseVolumeID(text string) (ID, error) { return parse[ID](volumePrefix, text) }

// ParseSnapshotID fails with ErrInvalid unless SnapshotIDFor could have returned the text.
func ParseSnapshotID(text string) (SnapshotID, error) { return parse[SnapshotID](snapshotPrefix, text) }

// ParseGroupID fails with ErrInvalid unless GroupIDFor could have returned the text.
func ParseGroupID(text string) (GroupID, error) { return parse[GroupID](groupPrefix, text) }

func parse[T ~string](prefix, text string) (T, error) {
	if !isID(prefix, text) {
		return "", failf(ErrInvalid, "%.80q is not an ID: want %s and %d hex digits", text, prefix, 2*hashBytes)
	}
	return T(text), nil
}

func isID(prefix, text string) bool {
	digits, ok := strings.CutPrefix(text, prefix)
	return ok && len(digits) == 2*hashBytes && strings.Trim(digits, "0123456789abcdef") == ""
}

func hashName(prefix, name string) string {
	sum := sha256.Sum256([]byte(name))
	return prefix + hex.EncodeToString(sum[:hashBytes])
}
