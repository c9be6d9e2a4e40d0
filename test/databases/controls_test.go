//go:build linux

package databases

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// The controls show that a cut catches what it should. Each differs in one thing from
// a trial that passes.

// attempts bounds the cuts that a control may survive by luck. The first nearly always catches it.
const attempts = 25

// wantCaught repeats a cut until it does harm.
func wantCaught(t *testing.T, d *disk, cut func() error) {
	t.Helper()
	for range attempts {
		if harm := cut(); harm != nil {
			t.Logf("caught by cut %d: %v", d.cuts, harm)
			return
		}
	}
	t.Fatalf("%d cuts did no harm", attempts)
}

func (tr *trial) cutAndRecover() error {
	tr.cutUnderLoad()
	return tr.recover()
}

func TestControlWithNoFsync(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *disk, name string) {
		wantCaught(t, d, newTrial(t, d, name, true).cutAndRecover)
	})
}

func TestControlOnADiskThatIgnoresFlushes(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, d *disk, name string) {
		tr := newTrial(t, d, name, false)
		d.flaw = "ignore-flush"
		d.SetRules(d.flaw)
		wantCaught(t, d, tr.cutAndRecover)
	})
}

// survivesCut says whether a file has what a program was told that it has stored.
func (d *disk) survivesCut(name string, stored []byte) error {
	d.t.Helper()
	d.cutPower()
	must(d.t, d.awaitPower())
	found, err := os.ReadFile(d.path(name))
	must(d.t, err)
	if !bytes.Equal(found, stored) {
		return errors.New("the file has its old content")
	}
	return nil
}

// nextContent is a sector's worth that differs with each cut.
func (d *disk) nextContent() []byte {
	return bytes.Repeat([]byte(strconv.Itoa(1000+d.cuts)), 1024)
}

// syncPath opens a file or a directory, and syncs it.
func syncPath(t *testing.T, path string) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	must(t, file.Sync())
}

func TestControlWithNoDirectoryFsyncAfterARename(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, d *disk) {
		replace := func(syncDirectory bool) error {
			content := d.nextContent()
			must(t, os.WriteFile(d.path("new"), content, 0o600))
			syncPath(t, d.path("new"))
			must(t, os.Rename(d.path("new"), d.path("state")))
			if syncDirectory {
				syncPath(t, d.Target)
			}
			return d.survivesCut("state", content)
		}
		must(t, replace(true))
		wantCaught(t, d, func() error { return replace(false) })
		must(t, replace(true))
	})
}

// After a failed write-back, Linux marks the pages clean. A second fsync has nothing to do, and succeeds.
func TestControlThatRetriesAFailedFsync(t *testing.T) {
	onEachFilesystem(t, func(t *testing.T, d *disk) {
		must(t, os.WriteFile(d.path("log"), make([]byte, len(d.nextContent())), 0o600))
		d.sync()
		overwrite := func(writeAgain bool) error {
			content := d.nextContent()
			file, err := os.OpenFile(d.path("log"), os.O_WRONLY, 0)
			must(t, err)
			write := func() {
				_, err := file.WriteAt(content, 0)
				must(t, err)
			}
			d.SetRules("disk-error op=write path=log")
			write()
			if err := file.Sync(); !errors.Is(err, unix.EIO) {
				t.Errorf("the first fsync: got %v, want EIO", err)
			}
			d.SetRules(faults.None)
			if writeAgain {
				write()
			}
			must(t, errors.Join(file.Sync(), file.Close()))
			return d.survivesCut("log", content)
		}
		must(t, overwrite(true))
		wantCaught(t, d, func() error { return overwrite(false) })
	})
}
