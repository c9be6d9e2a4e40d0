// Package superblock knows where ext4 and XFS keep, on the disk, the few things
// that the driver reads or changes by itself.
package superblock

import "hash/crc32"

// SectorSize is the unit in which superblocks are placed.
const SectorSize = 512

// Reader reads part of a disk.
type Reader func(offset int64, length int) ([]byte, error)

// Span is a part of a disk.
type Span struct {
	Offset int64
	Length int
}

// UUID identifies a filesystem.
type UUID [16]byte

var castagnoli = crc32.MakeTable(crc32.Castagnoli)
