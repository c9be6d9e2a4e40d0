package storage

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Extent is a part of a sparse file that holds data.
type Extent struct{ Offset, Length int64 }

// dataExtents lists the parts of a file that hold data.
func dataExtents(file *os.File) ([]Extent, error) {
	var extents []Extent
	for end := int64(0); ; {
		start, err := file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return extents, nil
		}
		if err == nil {
			end, err = file.Seek(start, unix.SEEK_HOLE)
		}
		if err != nil {
			return nil, err
		}
		extents = append(extents, Extent{start, end - start})
	}
}

// cachedExtents lists the data that the page cache has in the holes between
// extents, which is whatever has been written there since they were listed.
// Unlike a seek, this does not wait for a paused file's lock.
func cachedExtents(file *os.File, known []Extent) ([]Extent, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	const window = 1 << 30
	page := int64(os.Getpagesize())
	zeros, resident := make([]byte, page), make([]byte, window/page)
	var found []Extent
	scan := func(offset int64, data []byte) error {
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE,
			uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), uintptr(unsafe.Pointer(&resident[0]))); errno != 0 {
			return os.NewSyscallError("mincore", errno)
		}
		for at := int64(0); at < int64(len(data)); at += page {
			length := min(page, int64(len(data))-at)
			// Reading a hole caches its zeros.
			if resident[at/page]&1 == 0 || bytes.Equal(data[at:at+length], zeros[:length]) {
				continue
			}
			if last := len(found) - 1; last >= 0 && found[last].end() == offset+at {
				found[last].Length += length
			} else {
				found = append(found, Extent{offset + at, length})
			}
		}
		return nil
	}
	start := int64(0)
	for _, next := range append(slices.Clip(known), Extent{Offset: info.Size()}) {
		for start -= start % page; start < next.Offset; start += window {
			if err := withMapping(file, Extent{start, min(window, next.Offset-start)}, 0, func(data []byte) error { return scan(start, data) }); err != nil {
				return nil, err
			}
		}
		start = next.end()
	}
	return found, nil
}

func (e Extent) end() int64 { return e.Offset + e.Length }

func totalLength(extents []Extent) (total int64) {
	for _, extent := range extents {
		total += extent.Length
	}
	return total
}

// withMapping reads a file through memory, which a pause blocks on no filesystem.
func withMapping(file *os.File, part Extent, flags int, use func([]byte) error) error {
	slack := part.Offset % int64(os.Getpagesize())
	data, err := unix.Mmap(int(file.Fd()), part.Offset-slack, int(slack+part.Length), unix.PROT_READ, unix.MAP_SHARED|flags)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	return errors.Join(use(data[slack:]), unix.Munmap(data))
}

// copyExtents copies parts of one sparse file into another.
func copyExtents(to, from *os.File, extents []Extent) error {
	const chunk = 8 << 20
	for _, extent := range extents {
		for offset := extent.Offset; offset < extent.end(); offset += chunk {
			if err := withMapping(from, Extent{offset, min(chunk, extent.end()-offset)}, unix.MAP_POPULATE, func(data []byte) error {
				return writeOut(to, data, offset)
			}); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeOut also starts the write to disk, which keeps the final sync short. It
// writes in small pieces: for large ones the page cache takes huge pages, which
// can be several times slower in a virtual machine.
func writeOut(to *os.File, data []byte, offset int64) error {
	at := offset
	for piece := range slices.Chunk(data, 64<<10) {
		if _, err := to.WriteAt(piece, at); err != nil {
			return err
		}
		at += int64(len(piece))
	}
	return unix.SyncFileRange(int(to.Fd()), offset, int64(len(data)), unix.SYNC_FILE_RANGE_WRITE)
}
