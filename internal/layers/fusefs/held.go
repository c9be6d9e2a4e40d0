//go:build linux

package fusefs

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// maxHeldBuffers is how many held reads and writes keep their 1 MiB buffers in memory.
	maxHeldBuffers = 32
	// smallWrite is the most data that any other keeps there.
	smallWrite = 32 << 10
	// maxSpilledBytes is the most that waits on the node's disk. Past it, a write
	// that a rule strikes fails with ENOMEM.
	maxSpilledBytes = 1 << 30
	// maxRestoring is how many spilled writes are back in memory at once.
	maxRestoring = 8
)

// heldBuffers bounds the memory of the operations that rules hold. To stop reading
// requests would bound it too, but then a held caller's death would go unheard, and
// so would operations on other files.
type heldBuffers struct {
	spillDir     string
	count        atomic.Int64
	spilledBytes atomic.Int64
	restoring    chan struct{}
}

func newHeldBuffers(spillDir string) *heldBuffers {
	return &heldBuffers{spillDir: spillDir, restoring: make(chan struct{}, maxRestoring)}
}

// strikeSparing carries out a strike on a request whose buffer, if it has one, holds nothing.
func (h *heldBuffers) strikeSparing(ctx context.Context, strike Strike, spare []byte) faults.FileEffect {
	if spare != nil {
		defer h.count.Add(-1)
		if h.count.Add(1) > maxHeldBuffers {
			discard(spare)
		}
	}
	return strike(ctx)
}

// strikeKeeping carries out a strike on a write. Unless the effect fails the write,
// data is whole from its return until release.
func (h *heldBuffers) strikeKeeping(ctx context.Context, strike Strike, data []byte) (effect faults.FileEffect, release func()) {
	release = func() {}
	if len(data) <= smallWrite {
		return h.strikeSparing(ctx, strike, data[len(data):]), release
	}
	defer h.count.Add(-1)
	if h.count.Add(1) <= maxHeldBuffers {
		return strike(ctx), release
	}

	defer h.spilledBytes.Add(-int64(len(data)))
	spill, err := h.spill(data)
	if err != nil {
		over, cancel := context.WithCancel(ctx)
		cancel()
		effect = strike(over)
		effect.Errno = unix.ENOMEM
		return effect, release
	}
	defer spill.Close()
	discard(data)
	if effect = strike(ctx); effect.Errno != 0 {
		return effect, release
	}
	h.restoring <- struct{}{}
	if _, err := spill.ReadAt(data, 0); err != nil {
		slog.Error("could not read back a held write", "error", err)
		effect.Errno = unix.EIO
	}
	return effect, func() {
		discard(data)
		<-h.restoring
	}
}

// spill charges data to spilledBytes even if it fails.
func (h *heldBuffers) spill(data []byte) (*os.File, error) {
	if h.spilledBytes.Add(int64(len(data))) > maxSpilledBytes {
		return nil, unix.ENOMEM
	}
	file, err := os.CreateTemp(h.spillDir, "held")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(data)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// discard gives the kernel the whole pages of a buffer, up to its capacity. They
// read as zeros when they are next used. go-fuse keeps the buffer until the answer.
func discard(buffer []byte) {
	buffer = buffer[:cap(buffer)]
	page := unix.Getpagesize()
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(buffer))) % uintptr(page))
	if pages := (len(buffer) - start) / page; pages > 0 {
		_ = unix.Madvise(buffer[start:start+pages*page], unix.MADV_DONTNEED) // At worst the memory stays in use.
	}
}
