package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

var diskOps = []DiskOp{DiskRead, DiskWrite, DiskFlush}

// The options that choose requests in the disk layer.
var (
	diskOpOption = newOption("op", listKind(choiceKind("op", diskOps, diskOpAliases)), "the requests to strike; by default all")

	rangeStartOption = newOption("offset", sizeKind, "where the range starts on the device; by default at 0")
	rangeBytesOption = newOption("bytes", sizeKind, "how long the range is; by default to the device's end")
	rangeFilesOption = newOption("path", pathGlobKind, "makes the range the blocks that these files have when the rule strikes")
	rangeOptions     = []Option{rangeStartOption.Option, rangeBytesOption.Option, rangeFilesOption.Option}
)

func diskOpAliases(op DiskOp) []string {
	if op == DiskFlush {
		return []string{"fsync", "sync"}
	}
	return nil
}

// chosenRequests is DiskHooks.On for a fault that strikes what op= names. A flush
// is of the whole device, so it lies in no range.
func chosenRequests(r Rule) []DiskOp {
	if ops, named := diskOpOption.lookup(r); named {
		return ops
	}
	if hasRange(r) {
		return []DiskOp{DiskRead, DiskWrite}
	}
	return diskOps
}

// onlyRequests is DiskHooks.On for a fault with no op= option.
func onlyRequests(ops ...DiskOp) func(Rule) []DiskOp { return func(Rule) []DiskOp { return ops } }

func hasRange(r Rule) bool { return r.HasPath() || hasByteRange(r) }

func hasByteRange(r Rule) bool {
	_, starts := rangeStartOption.lookup(r)
	_, ends := rangeBytesOption.lookup(r)
	return starts || ends
}

// checkRange is Fault.Check for a fault with rangeOptions.
func checkRange(r Rule) error {
	switch length, set := rangeBytesOption.lookup(r); {
	case r.HasPath() && hasByteRange(r):
		return errors.New("a range is either path=, or offset= and bytes= on the device")
	case set && length == 0:
		return errors.New("bytes= must be at least 1")
	case hasRange(r) && slices.Contains(diskOpOption.of(r), DiskFlush):
		return errors.New("a flush is of the whole device, so op=flush takes no range")
	}
	return nil
}

// ByteRange returns the part of the device that a disk rule with no path= strikes.
func (r Rule) ByteRange() Extent {
	length, set := rangeBytesOption.lookup(r)
	if !set {
		length = largestSize
	}
	return Extent{rangeStartOption.of(r), length}
}

// Locate returns the blocks of the files that a disk rule's path= matches, or says
// why there are none.
func (r Rule) Locate(ctx context.Context, volume Volume) (Extents, error) {
	blocks, err := volume.Blocks.Locate(ctx, r.matches)
	if err == nil && len(blocks) == 0 {
		err = fmt.Errorf("no regular file that matches path=%s has a block on the disk", rangeFilesOption.of(r))
	}
	return blocks, err
}

// matches reports whether path= is not set, or matches a path from the volume's root.
func (r Rule) matches(relative string) bool { return onPath(r, []string{relative}) }
