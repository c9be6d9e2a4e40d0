package faults

import (
	"cmp"
	"syscall"
	"time"
)

// FileOp is a kind of operation that passes through the file layer.
type FileOp uint8

// The values of a rule's op= option.
const (
	OpOpen FileOp = iota
	OpCreate
	OpRead
	OpWrite
	OpFsync
	OpStat
	OpReaddir
	OpRename
	OpUnlink
	OpLink
	OpChown
	OpChmod
	OpLock
	OpStatfs
)

var fileOpNames = [...]string{
	OpOpen: "open", OpCreate: "create", OpRead: "read", OpWrite: "write", OpFsync: "fsync",
	OpStat: "stat", OpReaddir: "readdir", OpRename: "rename", OpUnlink: "unlink", OpLink: "link",
	OpChown: "chown", OpChmod: "chmod", OpLock: "lock", OpStatfs: "statfs",
}

// String returns the operation's name in a rule.
func (op FileOp) String() string { return fileOpNames[op] }

// FileOps lists every operation.
func FileOps() []FileOp {
	ops := make([]FileOp, len(fileOpNames))
	for i := range ops {
		ops[i] = FileOp(i)
	}
	return ops
}

// FileOpSet is a set of operations, with one bit for each.
type FileOpSet uint16

// NewFileOpSet returns the set of these operations.
func NewFileOpSet(ops ...FileOp) (set FileOpSet) {
	for _, op := range ops {
		set |= 1 << op
	}
	return set
}

// FileRequest is one operation that the file layer is about to carry out.
type FileRequest struct {
	Op FileOp
	// Opens is set on a create that also opens the file, and so counts as both.
	Opens bool
	// Size is the number of bytes that a read or write will move.
	Size int
	// BytesOnly is set on the pages of a read that came before them as a request of
	// its own, with no Size. That is how a read through the kernel's cache arrives.
	BytesOnly bool
}

// FileEffect is what the rules do to one operation. The zero value does nothing.
type FileEffect struct {
	// Errno fails the operation, which is then not carried out.
	Errno syscall.Errno
	// Corrupt makes a read return wrong bytes.
	Corrupt bool
	// Attributes replace the true ones in the answer to a stat.
	Attributes FileAttributes
	// Tear, if set, makes only the first part of a write reach the disk. The
	// layer then calls it to cut the power, and fails the write.
	Tear func()
}

// Then adds what later rules do to an operation that this effect has not failed.
func (e FileEffect) Then(later FileEffect) FileEffect {
	a, b := e.Attributes, later.Attributes
	later.Corrupt = later.Corrupt || e.Corrupt
	later.Attributes = FileAttributes{
		Size: cmp.Or(b.Size, a.Size), Mode: cmp.Or(b.Mode, a.Mode), UID: cmp.Or(b.UID, a.UID), GID: cmp.Or(b.GID, a.GID),
		Mtime: cmp.Or(b.Mtime, a.Mtime),
	}
	return later
}

// FileAttributes are lies about a file. A nil field leaves the truth.
type FileAttributes struct {
	Size *int64
	// Mode holds the twelve permission bits, numbered as chmod numbers them.
	Mode     *uint32
	UID, GID *uint32
	Mtime    *time.Time
}
