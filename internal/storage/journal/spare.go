package journal

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	spareSize = 4 << 20
	// spareStep is given up at a time. XFS wants some hundreds of KiB to be free
	// before it creates a file, though it then uses few of them.
	spareStep = 1 << 20
)

// IsDiskFull reports whether an error is for lack of space.
func IsDiskFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// Spare is a file that holds some of a disk's space, and lends it to small
// writes once the disk is full. Without it, the calls that would free the disk
// could not record what they have done. A nil Spare has nothing to lend.
type Spare struct {
	path string

	mu    sync.Mutex
	whole bool
}

// NewSpare makes the file at a path, or as much of it as there is room for.
func NewSpare(path string) *Spare {
	s := &Spare{path: path}
	s.refill()
	return s
}

// Lend runs write, and runs it again with more space for as long as it finds the
// disk full. What is then still free is taken back, before something else uses it.
func (s *Spare) Lend(write func() error) error {
	err := write()
	if s == nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for IsDiskFull(err) {
		info, statErr := os.Stat(s.path)
		if statErr != nil || info.Size() == 0 {
			break
		}
		s.whole = false
		if shrinkErr := os.Truncate(s.path, max(info.Size()-spareStep, 0)); shrinkErr != nil {
			return errors.Join(err, shrinkErr)
		}
		err = write()
	}
	if !s.whole {
		s.refill()
	}
	return err
}

// refill is best effort: the next Lend tries again.
func (s *Spare) refill() {
	const piece = 64 << 10
	file, err := os.OpenFile(s.path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return
	}
	for size := info.Size(); size < spareSize && err == nil; size += piece {
		err = unix.Fallocate(int(file.Fd()), 0, size, piece)
	}
	s.whole = !IsDiskFull(err) // Any other failure would only be repeated.
}
