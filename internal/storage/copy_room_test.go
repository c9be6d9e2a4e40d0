package storage

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/faultcsi/faultcsi/internal/storage/room"
)

// slowVolume keeps the account of the disk busy for as long as measure takes.
type slowVolume struct {
	room.Volume
	measure func()
}

func (v *slowVolume) Measure() (room.Usage, error) {
	v.measure()
	return room.Usage{}, nil
}

func TestACopyResumesItsImageWhileTheDisksAccountIsBusy(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := Open(Config{Dir: t.TempDir(), KeepFree: 1})
	check(err)
	defer s.Close()
	v, err := s.Reserve("v")
	check(err)
	check(os.WriteFile(v.imagePath(), make([]byte, 1<<20), 0o600))
	_, err = v.needDevice()
	check(err)
	to, err := os.Create(filepath.Join(t.TempDir(), "copy"))
	check(err)
	defer to.Close()
	slow := &slowVolume{measure: func() {}}
	s.disk.Watch(slow)

	busy, written := make(chan struct{}), make(chan error, 1)
	err = copyTogether([]*Volume{v}, []*os.File{to}, func() error {
		slow.measure = func() {
			close(busy)
			written <- v.withImage(func(image *os.File) error {
				_, err := image.WriteAt([]byte{1}, 0)
				return err
			})
		}
		go func() { _, _ = s.Room() }()
		<-busy
		return nil
	})
	check(errors.Join(err, <-written, v.releaseDevice()))
}
