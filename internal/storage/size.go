package storage

import (
	"cmp"

	"github.com/dustin/go-humanize"
)

// The limits of a volume's size.
const (
	DefaultSize = 1 << 30
	MaxSize     = 8 << 40
	// BlockSize is what sizes are rounded up to.
	BlockSize = 4096
)

// SizeRange is the sizes that a caller accepts. A zero field sets no bound.
type SizeRange struct{ Least, Most int64 }

// pick returns the least size in the range, or the usual one if it has no least.
func (r SizeRange) pick(usual int64) (int64, error) {
	if r.Least < 0 || r.Most < 0 {
		return 0, failf(ErrInvalid, "a size cannot be negative")
	}
	if r.Least > MaxSize {
		return 0, failf(ErrOutOfRange, "%s is more than the largest volume, %s", sizeText(r.Least), sizeText(MaxSize))
	}
	size := (r.Least + BlockSize - 1) / BlockSize * BlockSize
	if size == 0 {
		size = min(usual, cmp.Or(r.Most, usual)/BlockSize*BlockSize)
	}
	if size == 0 || !r.holds(size) {
		return 0, failf(ErrOutOfRange, "no multiple of %d bytes lies between %d and %d", BlockSize, r.Least, r.Most)
	}
	return size, nil
}

func (r SizeRange) holds(size int64) bool { return size >= r.Least && (r.Most == 0 || size <= r.Most) }

func sizeText(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
