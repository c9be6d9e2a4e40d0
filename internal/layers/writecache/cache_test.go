package writecache

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newImage makes a sparse image, in memory so that a flush is quick.
func newImage(t rapid.TB, sectors int) *os.File {
	fd, err := unix.MemfdCreate("image", unix.MFD_CLOEXEC)
	must(t, err)
	image := os.NewFile(uintptr(fd), "image")
	must(t, image.Truncate(int64(sectors)*SectorSize))
	return image
}

func contentOf(t rapid.TB, image *os.File, sectors int) []byte {
	content := make([]byte, sectors*SectorSize)
	_, err := image.ReadAt(content, 0)
	must(t, err)
	return content
}

func fill(t rapid.TB, c *Cache, value byte, first, sectors int) {
	_, err := c.WriteAt(bytes.Repeat([]byte{value}, sectors*SectorSize), int64(first)*SectorSize)
	must(t, err)
}

func cut(t rapid.TB, c *Cache, keep faults.Keep, seed uint64) faults.Loss {
	loss, err := c.Cut(keep, seed)
	must(t, err)
	return loss
}

// firstBytes tells sectors apart that were written by fill.
func firstBytes(t rapid.TB, image *os.File, sectors int) (values []byte) {
	for s := range slices.Chunk(contentOf(t, image, sectors), SectorSize) {
		values = append(values, s[0])
	}
	return values
}

// The model is two copies of the disk: what was written, and what was flushed.
func TestAgainstAModel(t *testing.T) {
	const sectors, size = 12, 12 * SectorSize
	seeded.Check(t, func(t *rapid.T) {
		image := newImage(t, sectors)
		defer image.Close()
		c := New(image, DefaultCapacity)
		written, flushed := make([]byte, size), make([]byte, size)
		span := func(t *rapid.T) (offset, length int) {
			offset = 512 * rapid.IntRange(0, size/512-1).Draw(t, "offset")
			return offset, 512 * rapid.IntRange(1, (size-offset)/512).Draw(t, "length")
		}
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				offset, length := span(t)
				data := bytes.Repeat([]byte{rapid.Byte().Draw(t, "value")}, length)
				_, err := c.WriteAt(data, int64(offset))
				must(t, err)
				copy(written[offset:], data)
			},
			"discard": func(t *rapid.T) {
				offset, length := span(t)
				must(t, c.Discard(int64(offset), int64(length)))
				clear(written[offset : offset+length])
			},
			"flush": func(t *rapid.T) {
				must(t, c.Flush())
				copy(flushed, written)
			},
			"cut": func(t *rapid.T) {
				keep := rapid.SampledFrom([]faults.Keep{faults.KeepNone, faults.KeepRandom, faults.KeepAll}).Draw(t, "keep")
				seed := rapid.Uint64().Draw(t, "seed")
				cut(t, c, keep, seed)
				c.PowerOn()
				for i := range sectors {
					if keep == faults.KeepAll || keep == faults.KeepRandom && survives(keep, seed, int64(i)) {
						copy(flushed[i*SectorSize:(i+1)*SectorSize], written[i*SectorSize:])
					}
				}
				copy(written, flushed)
			},
			"": func(t *rapid.T) {
				if !bytes.Equal(contentOf(t, image, sectors), written) {
					t.Fatal("the image differs from the model")
				}
			},
		})
	})
}

func TestASeedChoosesTheSameSectorsInAnyOrder(t *testing.T) {
	const sectors = 512
	survivors := func(seed uint64) []byte {
		image := newImage(t, sectors)
		defer image.Close()
		c := New(image, DefaultCapacity)
		var writers sync.WaitGroup
		for _, number := range rand.Perm(sectors) {
			writers.Go(func() { fill(t, c, 1, number, 1) })
		}
		writers.Wait()
		loss, values := cut(t, c, faults.KeepRandom, seed), firstBytes(t, image, sectors)
		if want := (faults.Loss{Lost: bytes.Count(values, []byte{0}), Unflushed: sectors}); loss != want {
			t.Errorf("the cut says %+v, want %+v", loss, want)
		}
		return values
	}
	first := survivors(7)
	if kept := bytes.Count(first, []byte{1}); kept < sectors*2/5 || kept > sectors*3/5 {
		t.Errorf("%d of %d sectors survived, want about half", kept, sectors)
	}
	if !bytes.Equal(first, survivors(7)) {
		t.Error("the same seed chose other sectors")
	}
	if bytes.Equal(first, survivors(8)) {
		t.Error("another seed chose the same sectors")
	}
}

func TestTheOldestBecomeDurablePastTheCapacity(t *testing.T) {
	image := newImage(t, 6)
	defer image.Close()
	c := New(image, 3*SectorSize)
	fill(t, c, 1, 0, 5)
	fill(t, c, 2, 0, 1)
	cut(t, c, faults.KeepNone, 0)
	if got, want := firstBytes(t, image, 6), []byte{1, 1, 1, 0, 0, 0}; !bytes.Equal(got, want) {
		t.Errorf("the sectors hold %v, want %v", got, want)
	}
}

func TestAFlushDoesNotCoverWhatIsWrittenDuringIt(t *testing.T) {
	for flushEnds, want := range map[bool][]byte{true: {1, 0}, false: {0, 0}} {
		image := newImage(t, 2)
		defer image.Close()
		c := New(image, DefaultCapacity)
		fill(t, c, 1, 0, 1)
		epoch := c.log.endEpoch()
		fill(t, c, 2, 0, 2)
		if flushEnds {
			c.log.dropThrough(epoch)
		}
		cut(t, c, faults.KeepNone, 0)
		if got := firstBytes(t, image, 2); !bytes.Equal(got, want) {
			t.Errorf("flush ends: %t: the sectors hold %v, want %v", flushEnds, got, want)
		}
	}
}

// Eight writers share one sector, and each counts up in its own part of it.
func TestACutAmidRequestsLosesNothingThatWasFlushed(t *testing.T) {
	const writers, part = 8, SectorSize / 8
	for round := range 50 {
		image := newImage(t, 1)
		c := New(image, DefaultCapacity)
		var flushed [writers]byte
		var running sync.WaitGroup
		busy := make(chan struct{}, writers)
		for w := range writers {
			running.Go(func() {
				for value := byte(1); value != 0; value++ {
					_, err := c.WriteAt(bytes.Repeat([]byte{value}, part), int64(w*part))
					if errors.Join(err, c.Flush()) != nil {
						return
					}
					flushed[w] = value
					if int(value) == round+1 {
						busy <- struct{}{}
					}
				}
			})
		}
		<-busy
		cut(t, c, faults.KeepNone, 0)
		running.Wait()
		content := contentOf(t, image, 1)
		for w, want := range flushed {
			if got := content[w*part]; got < want {
				t.Errorf("writer %d had flushed %d, and the disk has %d", w, want, got)
			}
		}
		image.Close()
	}
}

func TestRequestsFailWithNoPower(t *testing.T) {
	image := newImage(t, 1)
	defer image.Close()
	c := New(image, DefaultCapacity)
	c.PowerOff()
	_, err := c.WriteAt([]byte{1}, 0)
	for _, err := range []error{err, c.Discard(0, 1), c.Flush()} {
		if !errors.Is(err, unix.EIO) {
			t.Errorf("got %v, want EIO", err)
		}
	}
}

func BenchmarkStreamingWrites(b *testing.B) {
	const size, request = 256 << 20, 1 << 20
	for name, capacity := range map[string]int64{"logged": DefaultCapacity, "unlogged": 0} {
		b.Run(name, func(b *testing.B) {
			image, err := os.Create(filepath.Join(b.TempDir(), "image"))
			must(b, err)
			defer image.Close()
			must(b, image.Truncate(size))
			c, data := New(image, capacity), make([]byte, request)
			b.SetBytes(request)
			for offset := int64(0); b.Loop(); offset = (offset + request) % size {
				_, err := c.WriteAt(data, offset)
				must(b, err)
			}
		})
	}
}
