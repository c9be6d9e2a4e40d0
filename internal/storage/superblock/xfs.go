package superblock

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Offsets in a superblock, and in the header of a log record.
const (
	xfsUUID     = 32
	xfsFeatures = 216
	xfsChecksum = 224
	xfsMetaUUID = 248
	xfsLogUUID  = 304
)

// XFSUUIDOffset is where on the disk XFS has its UUID.
const XFSUUIDOffset = xfsUUID

// XFSMagic is the number by which XFS is recognised.
var XFSMagic = Span{0, 4}

// XFSGroupSize returns the bytes in each allocation group, from a superblock.
func XFSGroupSize(super []byte) int64 {
	const blockSize, groupBlocks = 4, 84
	return int64(binary.BigEndian.Uint32(super[blockSize:])) * int64(binary.BigEndian.Uint32(super[groupBlocks:]))
}

// RenameXFS changes the UUID of a superblock or log record at the start of data.
// As with xfs_admin -U, the metadata keeps the old one, and the superblocks say so.
func RenameXFS(data []byte, from, to UUID) {
	const hasMetaUUID = 1 << 2
	switch {
	case bytes.HasPrefix(data, []byte("XFSB")) && bytes.HasPrefix(data[xfsUUID:], from[:]):
		copy(data[xfsUUID:], to[:])
		copy(data[xfsMetaUUID:], from[:])
		data[xfsFeatures+3] |= hasMetaUUID
		clear(data[xfsChecksum : xfsChecksum+4])
		binary.LittleEndian.PutUint32(data[xfsChecksum:], crc32.Checksum(data[:SectorSize], castagnoli))
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xba, 0xbe}) && bytes.HasPrefix(data[xfsLogUUID:], from[:]):
		copy(data[xfsLogUUID:], to[:])
	}
}
