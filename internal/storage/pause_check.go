package storage

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"sync"
	"time"
)

// pauseCheck remembers whether pause works on the data directory's filesystem.
type pauseCheck struct {
	mu           sync.Mutex
	known, works bool
}

// checkPause fails unless an attached volume can be copied consistently. That
// rests on two habits which most filesystems have and some, such as ZFS, lack: a
// write takes the inode's lock, and goes through the page cache. Neither can be
// asked about, so the first copy tries them on a scratch file.
func (s *Store) checkPause() error {
	check := &s.pauseCheck
	check.mu.Lock()
	defer check.mu.Unlock()
	if !check.known {
		dir, err := s.makeScratch("pause")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if check.works, err = PauseWorks(dir); err != nil {
			return err
		}
		check.known = true
	}
	if !check.works {
		return failf(ErrWrongState, "a volume that is attached cannot be copied consistently on node %s, since the filesystem of %s "+
			"cannot hold back writes: detach the volume first, or keep the data directory on ext4 or XFS", s.Node, s.Dir)
	}
	return nil
}

// PauseWorks tries out, in an empty directory, whether its filesystem can hold back the writes to an image.
func PauseWorks(dir string) (works bool, err error) {
	// The image is open twice, as it is by a copy and by the loop device. The
	// control is a file that is not paused.
	var files [3]*os.File
	for i, name := range []string{"image", "image", "control"} {
		if files[i], err = os.OpenFile(dir+"/"+name, os.O_CREATE|os.O_RDWR, 0o600); err != nil {
			return false, err
		}
		defer files[i].Close()
	}
	image, device, control := files[0], files[1], files[2]
	page := bytes.Repeat([]byte{1}, os.Getpagesize())
	write := func(file *os.File) error {
		_, err := file.WriteAt(page, 0)
		return err
	}
	if err := errors.Join(image.Truncate(int64(2*len(page))), write(device)); err != nil {
		return false, err
	}

	resume, err := pause(image)
	if err != nil {
		return false, err
	}
	cached, err := cachedExtents(image, nil)
	started, written := make(chan struct{}), make(chan error, 1)
	go func() {
		close(started)
		written <- write(device)
	}()
	<-started
	// A write that is not held ends long before this many like it have, one after
	// another, however slow the filesystem or busy the machine.
	const controls = 20
	for range controls {
		time.Sleep(time.Millisecond)
		err = errors.Join(err, write(control))
	}
	held := len(written) == 0
	err = errors.Join(err, resume(), <-written)
	return held && slices.Equal(cached, []Extent{{0, int64(len(page))}}), err
}
