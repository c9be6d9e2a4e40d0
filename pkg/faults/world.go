package faults

import (
	"context"
	"errors"
	"io"
	"os"
)

// Filesystem is what a volume is formatted with.
type Filesystem string

// The kinds of volume.
const (
	RawBlock Filesystem = ""
	Ext4     Filesystem = "ext4"
	XFS      Filesystem = "xfs"
)

// Shape is what decides whether a fault can work on a volume.
type Shape struct {
	Filesystem Filesystem
	// Inline volumes are declared in a pod, and see only publish-level calls.
	Inline bool
}

// Volume is what a fault can do to its volume, and it can reach nothing else.
type Volume interface {
	Shape() Shape
	Size() int64
	Attached() bool
	Staged() bool
	// Targets are the paths at which the volume is published.
	Targets() []string
	// Failed reports whether only a fresh mount can make the volume work again.
	Failed() bool

	// OpenRoot opens the mounted filesystem, under any file layer.
	OpenRoot() (*os.Root, error)
	// Space returns the mounted filesystem's size, and the bytes still free.
	Space() (total, free int64, err error)
	// FreeInodes returns the number of files that can still be made.
	FreeInodes() (int64, error)
	// Peek and Patch read and write the disk of a volume that is not mounted.
	Peek(offset int64, length int) ([]byte, error)
	Patch(offset int64, data []byte) error
	// Check runs fsck, which also replays the journal.
	Check(context.Context) error
	// SkipCopy makes a volume that is about to be created ignore its source.
	SkipCopy()

	Detach() error
	// DropStaging unmounts the staging path, whoever uses it.
	DropStaging() error
	// SetStrayFile unmounts a target and leaves a file in its directory, or
	// removes that file.
	SetStrayFile(target string, present bool) error
	// BindBlindly runs the mount program with no check of its source.
	BindBlindly(source, target string) error
	// HoldTarget and HoldDevice keep a mount or the device busy until closed.
	HoldTarget(target string) (io.Closer, error)
	HoldDevice() (io.Closer, error)
	// SetExtraMount adds or removes a second mount of the staged filesystem.
	SetExtraMount(present bool) error
	// SetPrivate changes a target's propagation in the node's mount namespace.
	SetPrivate(target string, private bool) error

	// GrowBallast takes up more space, unseen, and DropBallast frees it all.
	GrowBallast(bytes int64) error
	DropBallast() error
	// SetDeviceFailed makes all I/O to the device fail, or work again.
	SetDeviceFailed(failed bool) error
	// TurnReadOnly makes ext4 act as if it had found corruption.
	TurnReadOnly() error
	// CutPower stops the filesystem and drops all that was not synced.
	CutPower() error
	// AbortLayer breaks the file layer's connection to the kernel.
	AbortLayer() error
}

// Host is what a node-wide fault can do to the driver.
type Host interface {
	Name() string
	SetRegistered(bool) error
	SetServing(bool) error
	AttachedVolumes() int
	// Crash ends the process.
	Crash()
}

// Cluster is what a fault can ask of Kubernetes about its volume.
type Cluster interface {
	// FindEndpoints looks in the claim's namespace, and returns the API's error.
	FindEndpoints(ctx context.Context, name string) error
	// MarkFailed moves a Released PersistentVolume to Failed, and
	// UnmarkFailed moves it back.
	MarkFailed(ctx context.Context, cause error) error
	UnmarkFailed(ctx context.Context) error
}

func needsFilesystem(s Shape) error {
	if s.Filesystem == RawBlock {
		return errors.New("a raw block volume has no mounted filesystem")
	}
	return nil
}

func needsStagingMount(s Shape) error {
	if s.Inline {
		return errors.New("kubelet does not stage an inline volume")
	}
	return needsFilesystem(s)
}

// needsExt4 is Fault.Fits for a fault that XFS cannot have, for the given reason.
func needsExt4(reason string) func(Shape) error {
	return func(s Shape) error {
		if s.Filesystem == XFS {
			return errors.New(reason)
		}
		return needsFilesystem(s)
	}
}
