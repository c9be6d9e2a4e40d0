//go:build linux

package fusefs

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const maxOpenFiles = 1 << 16

// budget counts the descriptors that a layer may still keep open, so that a pod
// uses up neither the node's nor those that a request needs for a moment.
type budget struct{ left atomic.Int64 }

func newBudget() (*budget, error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	b := &budget{}
	b.left.Store(int64(min(limit.Cur/4*3, maxOpenFiles)))
	return b, nil
}

// open charges the descriptor that the function opens to the budget.
func (b *budget) open(open func() (int, error)) (fd int, err error) {
	if b.left.Add(-1) < 0 {
		err = unix.ENFILE
	} else {
		fd, err = open()
	}
	if err != nil {
		b.left.Add(1)
		return noFD, err
	}
	return fd, nil
}

// noFD stands where no descriptor is open.
const noFD = -1

func (b *budget) close(fd int) {
	if fd != noFD {
		closeFD(fd)
		b.left.Add(1)
	}
}
