package storage

import (
	"bytes"
	"os"

	"k8s.io/utils/lru"
)

// The bounds of the memory that templates take.
const (
	mostTemplates   = 8
	largestTemplate = 4 << 20
)

// piece is a run of blocks that are not all zeros.
type piece struct {
	offset int64
	data   []byte
}

// templates remembers what mkfs wrote, for the types and sizes most in use.
type templates struct{ cache *lru.Cache }

func newTemplates() templates { return templates{lru.New(mostTemplates)} }

func (t templates) get(content Content) ([]piece, bool) {
	cached, _ := t.cache.Get(content)
	template, ok := cached.([]piece)
	return template, ok
}

// learn reads a freshly formatted image.
func (t templates) learn(content Content, image *os.File) error {
	extents, err := dataExtents(image)
	if err != nil {
		return err
	}
	var template []piece
	var zeros [BlockSize]byte
	size := 0
	for _, extent := range extents {
		for offset := extent.Offset; offset < extent.end(); offset += BlockSize {
			var block [BlockSize]byte
			if _, err := image.ReadAt(block[:], offset); err != nil {
				return err
			}
			if bytes.Equal(block[:], zeros[:]) {
				continue
			}
			if size += BlockSize; size > largestTemplate {
				return nil
			}
			if n := len(template) - 1; n < 0 || template[n].offset+int64(len(template[n].data)) != offset {
				template = append(template, piece{offset: offset})
			}
			last := &template[len(template)-1]
			last.data = append(last.data, block[:]...)
		}
	}
	t.cache.Add(content, template)
	return nil
}
