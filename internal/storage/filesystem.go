package storage

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/storage/superblock"
)

// Filesystem is a type of filesystem that volumes can have.
type Filesystem string

// The supported filesystems.
const (
	Ext4 Filesystem = "ext4"
	XFS  Filesystem = "xfs"
)

// ParseFilesystem reads a type's name, which may be empty.
func ParseFilesystem(name string) (Filesystem, error) {
	filesystem := Filesystem(strings.ToLower(strings.TrimSpace(name)))
	if _, known := filesystems[filesystem]; !known && filesystem != "" {
		return "", failf(ErrInvalid, "unknown filesystem %q: use %s or %s", name, Ext4, XFS)
	}
	return filesystem, nil
}

// traits are what differs between filesystems.
type traits struct {
	leastSize int64
	// mkfsBytes bounds what making a filesystem of this size writes.
	mkfsBytes func(size int64) int64
	mkfsFlags func(size int64) []string
	// mountOptions come before the caller's.
	mountOptions []string
	// uuidOffset is where the first superblock has the filesystem's UUID.
	uuidOffset int
	// rename changes the UUID in whatever holds it at the start of data.
	rename func(data []byte, from, to superblock.UUID)
}

var filesystems = map[Filesystem]traits{
	Ext4: {
		leastSize: 8 << 20, // The least that has room for a journal.
		mkfsBytes: func(size int64) int64 { return min(size/64, 5<<20) + size/(64<<10) + 256<<10 },
		mkfsFlags: func(size int64) []string {
			// The usual ratio of inodes, but fewer in large volumes, where
			// using them all up would take minutes.
			inodes := max(min(size/(16<<10), 1<<18), size/(64<<10))
			// The checksum seed frees the metadata's checksums from the UUID.
			// Packing puts the journal before all file data, which a safe shutdown needs.
			return []string{
				"-q", "-F", "-b", "4096", "-m", "0", "-I", "256", "-N", strconv.FormatInt(inodes, 10),
				"-O", "metadata_csum,metadata_csum_seed", "-E", "lazy_itable_init=1,lazy_journal_init=1,packed_meta_blocks=1",
			}
		},
		mountOptions: []string{"errors=remount-ro"},
		uuidOffset:   superblock.Ext4UUIDOffset,
		rename:       superblock.RenameExt4,
	},
	XFS: {
		leastSize: 300 << 20,
		// Nearly all of this is the log, which mkfs fills with zeros.
		mkfsBytes: func(size int64) int64 { return min(max(size/2048, 64<<20), 2<<30) + 4<<20 },
		mkfsFlags: func(int64) []string { return []string{"-q", "-f", "-s", "size=512"} },
		// A clone has its source's UUID, as a cloud disk's does. Without allocsize, XFS
		// sets gigabytes aside for a growing file, which no limit can then take back.
		mountOptions: []string{"nouuid", "allocsize=64k"},
		uuidOffset:   superblock.XFSUUIDOffset,
		rename:       superblock.RenameXFS,
	},
}

// formatted returns the content that formatting a blank image will give.
func formatted(blank Content, access Access) Content {
	filesystem := cmp.Or(access.Filesystem, blank.Filesystem, Ext4)
	return Content{Size: blank.Size, Filesystem: filesystem, FilesystemSize: max(blank.Size, filesystems[filesystem].leastSize)}
}

// format puts a new filesystem on a blank image. Only the first of each type
// and size needs mkfs: the rest are copies of it with a UUID of their own.
func (s *Store) format(ctx context.Context, image *os.File, content Content) error {
	kind := filesystems[content.Filesystem]
	release, err := s.reserveRoom(image.Name(), kind.mkfsBytes(content.FilesystemSize))
	if err != nil {
		return err
	}
	defer release()
	content.Size = content.FilesystemSize // All that are too small share one template.
	template, cached := s.templates.get(content)
	if !cached {
		if err := mkfs(ctx, image.Name(), content); err != nil {
			return fmt.Errorf("format of disk failed: %w", err)
		}
		return s.templates.learn(content, image)
	}
	var from, to superblock.UUID
	copy(from[:], template[0].data[kind.uuidOffset:])
	rand.Read(to[:])
	to[6], to[8] = to[6]&0x0f|0x40, to[8]&0x3f|0x80 // Version 4.
	var data []byte
	for _, piece := range template {
		data = append(data[:0], piece.data...)
		for start := 0; start < len(data); start += superblock.SectorSize {
			kind.rename(data[start:], from, to)
		}
		if _, err := image.WriteAt(data, piece.offset); err != nil {
			return err
		}
	}
	return nil
}

func mkfs(ctx context.Context, image string, content Content) error {
	on := func(path string) error {
		_, err := run(ctx, "mkfs."+string(content.Filesystem), append(filesystems[content.Filesystem].mkfsFlags(content.Size), path)...)
		return err
	}
	if err := on(image); err == nil || content.Filesystem != XFS {
		return err
	}
	// For a file, mkfs.xfs refuses sectors smaller than those of the node's disk.
	// Those that count are the loop device's, so it is shown one.
	device, err := loop.Attach(image, false)
	if err != nil {
		return err
	}
	err = on(device.Path())
	remaining, detachErr := device.Detach()
	if remaining != nil {
		remaining.Close()
	}
	return errors.Join(err, detachErr)
}
