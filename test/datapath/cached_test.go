//go:build linux

package datapath

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// reader has the witness open for reading, and the kernel has all of it cached above the layer.
type reader struct {
	*pod
	file *os.File
}

func withCachedReader(t *testing.T, test func(t *testing.T, r reader)) {
	t.Helper()
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		p.replace() // No file that wrote the witness is open any more.
		r := reader{p, p.openToRead("witness")}
		r.wantWitness()
		before := p.layerRequests()
		for range 100 {
			r.wantWitness()
		}
		if requests := p.layerRequests() - before; requests > 50 {
			t.Fatalf("100 reads of a cached file made %d requests", requests)
		}
		test(t, r)
	})
}

// readAll is one system call.
func (r reader) readAll() ([]byte, error) {
	data := make([]byte, len(witness))
	size, err := unix.Pread(int(r.file.Fd()), data, 0)
	return data[:max(size, 0)], err
}

func (r reader) wantWitness() {
	r.t.Helper()
	data, err := r.readAll()
	must(r.t, err)
	equal(r.t, "the witness is whole", bytes.Equal(data, witness), true)
}

func (r reader) fired() int64 { return r.Status().Rules[0].Fired }

func TestEachReadOfACachedFileIsOneChance(t *testing.T) {
	withCachedReader(t, func(t *testing.T, r reader) {
		r.SetRules("io-error errno=ESTALE op=read skip=2 times=3")
		for i := range 9 {
			if i < 2 || i > 4 {
				r.wantWitness()
			} else {
				wantErrno(t, "read", errorOf(r.readAll()), unix.ESTALE)
			}
		}
		r.SetRules("slow-io op=read time=1ms")
		for range 5 {
			r.wantWitness()
		}
		equal(t, "delays", r.fired(), 5)
	})
}

func TestARateCountsEveryPageThatIsReadFromACachedFile(t *testing.T) {
	withCachedReader(t, func(t *testing.T, r reader) {
		r.SetRules("slow-io rate=1Gi")
		r.wantWitness()
		r.wantWitness()
		must(t, errorOf(r.file.ReadAt(make([]byte, pageSize), 0)))
		equal(t, "pages", r.fired(), int64(2*len(witness)/pageSize+1))
	})
}

func TestBadReadOfACachedFile(t *testing.T) {
	withCachedReader(t, func(t *testing.T, r reader) {
		r.SetRules("bad-read times=2")
		got := make([]byte, 1)
		equal(t, "a read at the end", errorOf(r.file.ReadAt(got, int64(len(witness)))), io.EOF)
		for range 2 {
			must(t, errorOf(r.file.ReadAt(got, 0)))
			equal(t, "the byte", got[0], ^witness[0])
		}
		r.wantWitness()
	})
}

func TestEachHungReaderOfACachedFileCanBeKilledAlone(t *testing.T) {
	withCachedReader(t, func(t *testing.T, r reader) {
		first, second := exec.Command("cat"), exec.Command("cat")
		first.Stdin, second.Stdin = r.file, r.openToRead("witness")
		r.SetRules("hung-io op=read")
		for i, cat := range []*exec.Cmd{first, second} {
			must(t, cat.Start())
			r.awaitFired(int64(i + 1))
		}
		must(t, second.Process.Kill())
		equal(t, "the second reader", second.Wait().Error(), "signal: killed")
		r.SetRules("none")
		must(t, first.Wait())
	})
}

func TestTheCacheHidesNoDamageBelowTheLayer(t *testing.T) {
	for rule, want := range map[string]unix.Errno{"stale-mount": unix.ENOTCONN, "filesystem-shutdown": unix.EIO} {
		withCachedReader(t, func(t *testing.T, r reader) {
			r.SetRules(rule)
			if want == unix.EIO && errorOf(os.ReadFile(r.Staging+"/witness")) == nil {
				return // Older kernels go on serving a dead filesystem's own cache.
			}
			wantErrno(t, rule, errorOf(r.readAll()), want)
		})
	}
	withCachedReader(t, func(t *testing.T, r reader) {
		r.SetRules("corrupt-file path=witness mode=zero").AwaitState("corrupt-file", faults.Done)
		data, err := r.readAll()
		must(t, err)
		equal(t, "the first byte", data[0], 0)
	})
}

// Reading ahead brings a page in while it is being written to.
func TestACachedReaderSeesEachWriteThatHasReturned(t *testing.T) {
	withCachedReader(t, func(t *testing.T, r reader) {
		writer := r.open("witness", 0)
		reading, stop := context.WithCancel(t.Context())
		var other sync.WaitGroup
		defer other.Wait()
		defer stop()
		other.Go(func() {
			for reading.Err() == nil {
				_, _ = r.readAll()
			}
		})
		for i := range 2000 {
			got, want := []byte{0}, []byte{byte(i)}
			must(t, errorOf(writer.WriteAt(want, pageSize)))
			must(t, errorOf(r.file.ReadAt(got, pageSize)))
			equal(t, "the byte", got[0], want[0])
		}
	})
}

func TestAWriteIsOneChanceRightAfterAReaderHasLeft(t *testing.T) {
	if !kernel.AtLeast(6, 6) {
		t.Skip("before Linux 6.6 every file is cached")
	}
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		for range 50 {
			p.read("witness")
			writer := p.open("witness", 0)
			p.SetRules("slow-io op=write time=1us")
			must(t, errorOf(writer.WriteAt(witness[1:2*pageSize], 1))) // Through the cache this is two.
			equal(t, "firings", p.Status().Rules[0].Fired, 1)
			p.SetRules("none")
			p.closeFiles()
		}
	})
}
