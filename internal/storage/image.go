package storage

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
)

// writeImage fills a new image, and makes it durable before commit stores the
// state that refers to it. On failure it leaves nothing.
func writeImage(path string, size int64, fill func(*os.File) error, commit func(publish func() error) error) error {
	image, err := newImage(path, size)
	if err != nil {
		return err
	}
	if err := fill(image.File); err != nil {
		image.discard()
		return err
	}
	return image.commit(commit)
}

// draftImage is an image under a temporary name.
type draftImage struct {
	*os.File
	path string
}

func newImage(path string, size int64) (draftImage, error) {
	file, err := os.OpenFile(path+journal.Temporary, os.O_CREATE|os.O_TRUNC|os.O_RDWR, 0o600)
	if err != nil {
		return draftImage{}, err
	}
	image := draftImage{file, path}
	if err := file.Truncate(size); err != nil {
		image.discard()
		return draftImage{}, err
	}
	return image, nil
}

func (d draftImage) discard() {
	d.Close()
	_ = os.Remove(d.Name()) // Or at the next start.
}

func (d draftImage) commit(store func(publish func() error) error) error {
	err := d.Sync()
	if err == nil {
		err = store(func() error { return os.Rename(d.Name(), d.path) })
	}
	if err != nil {
		d.discard()
		return err
	}
	return d.Close()
}

// removeStored takes the image first: one with no state would look like damage.
func removeStored(imagePath, statePath string) error {
	for _, path := range []string{imagePath, statePath} {
		if err := removeIfThere(path); err != nil {
			return err
		}
	}
	return journal.SyncDir(filepath.Dir(statePath))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (v *Volume) withImage(use func(*os.File) error) error {
	image, err := os.OpenFile(v.imagePath(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return errors.Join(use(image), image.Close())
}

// ReadImage reads the image as it is, without what is cached above it.
func (v *Volume) ReadImage(offset int64, length int) ([]byte, error) {
	data := make([]byte, length)
	return data, v.withImage(func(image *os.File) error {
		_, err := image.ReadAt(data, offset)
		return err
	})
}
