package storage

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestWritesBetweenListingAndPausingAreFound(t *testing.T) {
	image, err := os.Create(filepath.Join(t.TempDir(), "image"))
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	defer image.Close()
	check(image.Truncate(3 << 30))
	page := int64(os.Getpagesize())
	write := func(parts ...Extent) {
		for _, part := range parts {
			_, err := image.WriteAt(bytes.Repeat([]byte{1}, int(part.Length)), part.Offset)
			check(err)
		}
		check(image.Sync())
	}
	write(Extent{8 << 20, page})
	known, err := dataExtents(image)
	check(err)
	late := []Extent{{0, page}, {1<<30 + 8<<20, 3 * page}, {3<<30 - page, page}}
	write(late...)
	_, err = image.ReadAt(make([]byte, 1<<20), 2<<30)
	check(err)

	resume, err := pause(image)
	check(err)
	found, err := cachedExtents(image, known)
	check(resume())
	check(err)
	if info, _ := image.Stat(); !slices.Equal(found, late) || info.Size() != 3<<30 {
		t.Fatalf("found %v in %d bytes, want %v", found, info.Size(), late)
	}
}
