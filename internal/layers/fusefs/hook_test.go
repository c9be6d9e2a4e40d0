//go:build linux

package fusefs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func second[T any](_ T, err error) error { return err }

func TestEachOperationIsAChanceAtOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		f := r.create("f", "data")
		r.create("old", "")
		r.create("doomed", "")
		calls := map[faults.FileOp]func() error{
			faults.OpOpen:    func() error { return second(os.ReadFile(f.Name())) },
			faults.OpCreate:  func() error { return os.Mkdir(r.path("dir"), 0o755) },
			faults.OpRead:    func() error { return second(f.ReadAt(make([]byte, 4), 0)) },
			faults.OpWrite:   func() error { return second(f.WriteAt([]byte("data"), 0)) },
			faults.OpFsync:   f.Sync,
			faults.OpStat:    func() error { return second(f.Stat()) },
			faults.OpReaddir: func() error { return second(os.ReadDir(r.root)) },
			faults.OpRename:  func() error { return os.Rename(r.path("old"), r.path("new")) },
			faults.OpUnlink:  func() error { return unix.Unlink(r.path("doomed")) },
			faults.OpLink:    func() error { return os.Link(f.Name(), r.path("hard")) },
			faults.OpChown:   func() error { return f.Chown(1, 1) },
			faults.OpChmod:   func() error { return f.Chmod(0o600) },
			faults.OpLock:    func() error { return unix.Flock(int(f.Fd()), unix.LOCK_EX) },
			faults.OpStatfs:  func() error { return unix.Statfs(r.root, &unix.Statfs_t{}) },
		}
		for _, op := range faults.FileOps() {
			contents(t, f) // fills the kernel's caches
			value(f.Stat())(t)
			r.hook(script{Ops: ops(op), Errno: unix.EUCLEAN})
			wantErrno(t, op.String(), calls[op](), unix.EUCLEAN)
			r.do("idle")
			if err := calls[op](); err != nil {
				t.Errorf("%v with the hook gone: %v", op, err)
			}
		}
	})
}

func TestAReadThatFailsOnceIsSeenOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		f := r.create("f", strings.Repeat("x", 100_000))
		r.hook(script{Ops: ops(faults.OpRead), Errno: unix.EUCLEAN, Once: true})
		wantErrno(t, "first read", second(f.ReadAt(make([]byte, 10), 0)), unix.EUCLEAN)
		equal(t, "second read", len(contents(t, f)), 100_000)
	})
}

func TestOneCallIsOneRequestWithTheFilesPresentNames(t *testing.T) {
	needKernel(t, 6, 6)
	r := newRig(t)
	must(t, os.MkdirAll(r.path("a/b"), 0o755))
	f := r.create("a/b/f", "")
	r.hook(script{Ops: ops(faults.OpRead, faults.OpWrite, faults.OpFsync)})
	steps := []string{"true", "mv a c", "ln c/b/f hard", "rm c/b/f", "rm hard"}
	for _, step := range steps {
		shell(t, r.root, nil, step)
		value(f.Write(make([]byte, 300_000)))(t)
	}
	value(f.ReadAt(make([]byte, 7), 1))(t)
	must(t, os.WriteFile(r.path("empty"), nil, 0o600))
	synchronous := value(os.OpenFile(r.path("empty"), os.O_WRONLY|os.O_SYNC, 0))(t)
	must(t, errors.Join(second(synchronous.WriteString("x")), synchronous.Close()))

	var got []string
	for _, req := range r.do("seen") {
		got = append(got, fmt.Sprint(req.Op, " ", req.Paths[0], req.Paths[1:], req.Size))
	}
	equal(t, "requests", strings.Join(got, "; "), "write a/b/f[] 300000; write c/b/f[] 300000; write c/b/f[hard] 300000; "+
		"write hard[] 300000; write hard[] 300000; read hard[] 7; write empty[] 1; fsync empty[] 0")
}

func TestCorruptReadsReachOpenFilesAndMappingsButNotTheDisk(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		f := r.create("f", "\x01\x02")
		mapping := mapFile(t, f, 2)
		equal(t, "mapping", string(mapping), "\x01\x02")

		r.hook(script{Ops: faults.FileOps(), Corrupt: true})
		testenv.Eventually(t, "the mapping is wrong", func() bool { return string(mapping) == "\xfe\xfd" })
		equal(t, "read", contents(t, f), "\xfe\xfd")
		equal(t, "backing file", string(value(os.ReadFile(r.backing+"/f"))(t)), "\x01\x02")

		r.do("idle")
		testenv.Eventually(t, "the mapping is right", func() bool { return string(mapping) == "\x01\x02" })
		equal(t, "read when healed", contents(t, f), "\x01\x02")
	})
}

func TestFalseAttributesDoNotMisplaceAnAppend(t *testing.T) {
	r := newRig(t)
	r.create("f", "first\n")
	const describe = `stat -c '%s %a %u:%g %Y' f`
	r.hook(script{Ops: ops(faults.OpStat), Attributes: faults.FileAttributes{
		Size: new(int64(1)), Mode: new(uint32(0o4750)), UID: new(uint32(7)), GID: new(uint32(8)), Mtime: new(time.Unix(9, 0)),
	}})
	equal(t, "stat", shell(t, r.root, nil, describe+`; echo second >> f`), "1 4750 7:8 9\n")
	r.do("idle")
	equal(t, "stat when healed", shell(t, r.root, nil, describe), shell(t, r.backing, nil, describe))
	equal(t, "contents", shell(t, r.root, nil, `cat f`), "first\nsecond\n")
}

func TestATornWriteLeavesItsFirstSectors(t *testing.T) {
	r := newRig(t)
	for size, want := range map[int]int64{10: 5, 3000: 1024, 8192: 4096} {
		r.do("idle")
		f := r.create("f", "")
		r.hook(script{Ops: ops(faults.OpWrite), Tear: true})
		wantErrno(t, "write", second(f.Write(make([]byte, size))), unix.EIO)
		equal(t, "size", value(os.Stat(r.backing+"/f"))(t).Size(), want)
	}
}

// hang starts a reader and returns once the hook holds it.
func hang(t *testing.T, r *rig) *exec.Cmd {
	t.Helper()
	must(t, r.create("f", "data").Close())
	r.hook(script{Ops: ops(faults.OpRead), Hang: true})
	reader := exec.Command("dd", "if="+r.path("f"), "of=/dev/null")
	must(t, reader.Start())
	testenv.Eventually(t, "the read hangs", func() bool { return len(r.do("seen")) > 0 })
	return reader
}

func TestAFatalSignalEndsAHungCaller(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		for range 2 { // The first must leave nothing in the way of the second.
			reader := hang(t, r)
			must(t, reader.Process.Signal(syscall.SIGTERM))
			equal(t, "the reader", reader.Wait().Error(), "signal: terminated")
		}
	})
}

func TestAHungHookOnlyDelaysMappedPages(t *testing.T) {
	r := newRig(t)
	mapping := mapFile(t, r.create("f", "a"), 1)
	r.hook(script{Ops: ops(faults.OpWrite), Hang: true})
	mapping[0] = 'b'
	must(t, unix.Msync(mapping, unix.MS_SYNC))
	equal(t, "backing file", string(value(os.ReadFile(r.backing+"/f"))(t)), "b")
}

// The hardest case: the server is killed while it drops the pages of a file, one
// of which its own hook is holding.
func TestAKilledServerLeavesNothingWaiting(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *rig) {
		mapping := mapFile(t, r.create("mapped", "data"), 4)
		reader := hang(t, r)
		fault := make(chan error)
		// The kernel reads the mapping, so that a failure is an error and not a signal.
		go func() { fault <- os.WriteFile(r.backing+"/copy", mapping, 0o600) }()
		testenv.Eventually(t, "the page fault hangs", func() bool { return len(r.do("seen")) == 2 })
		r.hook(script{Ops: ops(faults.OpRead), Hang: true})

		must(t, r.server.Process.Kill())
		equal(t, "the server", r.server.Wait().Error(), "signal: killed")
		equal(t, "the reader", reader.Wait().Error(), "exit status 1")
		wantErrno(t, "the page fault", <-fault, unix.EFAULT)
		must(t, unix.Unmount(r.root, unix.MNT_DETACH))
	})
}
