package faults

import (
	"context"
	"slices"
	"syscall"
)

// DiskOp is a kind of request that passes through the disk layer.
type DiskOp string

// The values of a disk rule's op= option.
const (
	DiskRead DiskOp = "read"
	// DiskWrite is also a discard, and a request to write zeros.
	DiskWrite DiskOp = "write"
	DiskFlush DiskOp = "flush"
)

// DiskHooks are how a fault strikes requests in the disk layer, for as long as a
// pod has the volume. On and Strike run in the layer's process.
type DiskHooks struct {
	// On returns the requests that are the rule's chances to fire. A read or a write
	// must also touch the rule's range.
	On func(Rule) []DiskOp
	// Strike says what happens to the request.
	Strike func(context.Context, DiskFiring, DiskRequest) DiskEffect
	// Stalls is set if Strike blocks, and reports whether it does so for longer than
	// the driver could wait. A rule that blocks rests while the driver is gone.
	Stalls func(Rule) bool
	// Begin, unless nil, runs in the driver once the layer has the rule. It works in
	// the background, as a slow Damage does.
	Begin func(context.Context, Env) error
}

// DiskFiring is a firing in the disk layer.
type DiskFiring struct {
	LayerFiring
	// Range is the part of the device that the rule strikes.
	Range Extents
}

// DiskRequest is one request that the disk layer is about to carry out.
type DiskRequest struct {
	Op DiskOp
	// Extent is empty for a flush.
	Extent
	// Discard is set on a write that brings no data.
	Discard bool
}

// DiskEffect is what the rules do to one request. The zero value does nothing.
type DiskEffect struct {
	// Errno fails the request, which is then not carried out.
	Errno syscall.Errno
	// Corrupt is the bytes that a read returns wrong.
	Corrupt Extents
	// Lose is the bytes that a write leaves as they were.
	Lose Extents
	// SkipFlush acknowledges a flush without doing it.
	SkipFlush bool
}

// Then adds what a later rule does to a request that this effect has not failed.
func (e DiskEffect) Then(later DiskEffect) DiskEffect {
	if len(e.Corrupt) > 0 {
		later.Corrupt = MergeExtents(slices.Concat(e.Corrupt, later.Corrupt)...)
	}
	if len(e.Lose) > 0 {
		later.Lose = MergeExtents(slices.Concat(e.Lose, later.Lose)...)
	}
	later.SkipFlush = later.SkipFlush || e.SkipFlush
	return later
}

// MeetsSync reports whether a disk rule could hold up or fail a sync of the device.
func (r Rule) MeetsSync() bool {
	disk := r.Fault.Disk
	return disk.Stalls != nil || slices.Contains(disk.On(r), DiskFlush)
}

// StallsDisk reports whether the rule holds requests for longer than the driver could wait.
func (r Rule) StallsDisk() bool {
	disk := r.Fault.Disk
	return disk != nil && disk.Stalls != nil && disk.Stalls(r)
}
