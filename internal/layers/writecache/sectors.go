package writecache

import (
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// sector is the content of one sector. Go aligns an allocation of this size to it,
// so the image may be open for direct I/O.
type sector [SectorSize]byte

var (
	spareSectors = sync.Pool{New: func() any { return new(sector) }}
	// hole stands for every sector that was a hole. Nothing writes to it.
	hole = spareSectors.Get().(*sector)
)

// sectorRange is the sectors from first up to, but not including, end.
type sectorRange struct{ first, end int64 }

// sectorsOf returns the sectors that some bytes touch.
func sectorsOf(offset, length int64) sectorRange {
	return sectorRange{offset / SectorSize, (offset + length + SectorSize - 1) / SectorSize}
}

func (r sectorRange) overlaps(other sectorRange) bool {
	return r.first < other.end && other.first < r.end
}

// firstData returns the first sector of a run that is not a hole, or the run's end.
func firstData(image int, run sectorRange) (int64, error) {
	offset, err := unix.Seek(image, run.first*SectorSize, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return run.end, nil
	}
	return min(offset/SectorSize, run.end), os.NewSyscallError("lseek", err)
}

// readSectors reads a run of at most maxRun sectors, in one system call.
func readSectors(image int, run sectorRange) ([]*sector, error) {
	if run.first == run.end {
		return nil, nil
	}
	contents := make([]*sector, run.end-run.first)
	buffers := make([][]byte, len(contents))
	for i := range contents {
		contents[i] = spareSectors.Get().(*sector)
		buffers[i] = contents[i][:]
	}
	n, err := unix.Preadv(image, buffers, run.first*SectorSize)
	if err == nil && n < len(contents)*SectorSize {
		err = unix.EIO // The run reaches past the end of the image.
	}
	return contents, os.NewSyscallError("preadv", err)
}

// rangeLock keeps two requests from changing the same sector at once.
type rangeLock struct {
	mu       sync.Mutex
	released sync.Cond
	held     []sectorRange
}

func (l *rangeLock) lock(r sectorRange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released.L == nil {
		l.released.L = &l.mu
	}
	for slices.ContainsFunc(l.held, r.overlaps) {
		l.released.Wait()
	}
	l.held = append(l.held, r)
}

func (l *rangeLock) unlock(r sectorRange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.held, r)
	l.held = slices.Delete(l.held, i, i+1)
	l.released.Broadcast()
}
