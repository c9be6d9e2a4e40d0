//go:build linux

package fusefs

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// The same steps, on a file in the layer and one beside it, get the same answers.
func TestLocksBehaveAsTheKernelsDo(t *testing.T) {
	r := newRig(t)
	seeded.Check(t, func(t *rapid.T) {
		var files [3][2]int
		for owner := range files {
			for side, path := range []string{r.backing + "/plain", r.path("layered")} {
				fd, err := unix.Open(path, unix.O_RDWR|unix.O_CREAT|unix.O_CLOEXEC, 0o600)
				if err != nil {
					t.Fatal(err)
				}
				defer closeFD(fd)
				defer func() { _ = unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK}) }()
				defer func() { _ = unix.Flock(fd, unix.LOCK_UN) }()
				files[owner][side] = fd
			}
		}
		compare := func(t *rapid.T, step func(fd int) error) {
			pair := rapid.SampledFrom(files[:]).Draw(t, "owner")
			if want, got := step(pair[0]), step(pair[1]); got != want { //nolint:errorlint // plain errnos
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		span := func(t *rapid.T, types ...int16) unix.Flock_t {
			return unix.Flock_t{
				Type:  rapid.SampledFrom(types).Draw(t, "type"),
				Start: rapid.Int64Range(0, 8).Draw(t, "start"),
				Len:   rapid.Int64Range(0, 4).Draw(t, "length"),
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				lock := span(t, unix.F_RDLCK, unix.F_WRLCK, unix.F_UNLCK)
				compare(t, func(fd int) error { return unix.FcntlFlock(uintptr(fd), unix.F_OFD_SETLK, &lock) })
			},
			"test": func(t *rapid.T) {
				lock := span(t, unix.F_RDLCK, unix.F_WRLCK)
				compare(t, func(fd int) error {
					found := lock
					if err := unix.FcntlFlock(uintptr(fd), unix.F_OFD_GETLK, &found); err != nil || found.Type == unix.F_UNLCK {
						return err
					}
					return unix.EAGAIN
				})
			},
			"flock": func(t *rapid.T) {
				how := rapid.SampledFrom([]int{unix.LOCK_SH, unix.LOCK_EX, unix.LOCK_UN}).Draw(t, "how")
				compare(t, func(fd int) error { return unix.Flock(fd, how|unix.LOCK_NB) })
			},
		})
	})
}

func TestClosingAnyDescriptorDropsRecordLocks(t *testing.T) {
	r := newRig(t)
	holder, observer := r.create("f", ""), r.create("f", "")
	held := func() unix.Flock_t {
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		must(t, unix.FcntlFlock(observer.Fd(), unix.F_OFD_GETLK, &lock))
		return lock
	}
	for start := range int64(2) {
		must(t, unix.FcntlFlock(holder.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: 1}))
	}
	equal(t, "length of the merged lock", held().Len, 2)
	must(t, r.create("f", "").Close())
	equal(t, "lock type after a close", held().Type, unix.F_UNLCK)
}

func TestAFlockIsFreeAsSoonAsItsFileIsClosed(t *testing.T) {
	r := newRig(t)
	next := r.create("f", "")
	for range 300 {
		f := value(os.Open(r.path("f")))(t)
		must(t, unix.Flock(int(f.Fd()), unix.LOCK_EX))
		must(t, f.Close())
		must(t, unix.Flock(int(next.Fd()), unix.LOCK_EX|unix.LOCK_NB))
		must(t, unix.Flock(int(next.Fd()), unix.LOCK_UN))
	}
}

func TestAWaitForALockEndsWithTheLockOrASignal(t *testing.T) {
	r := newRig(t)
	holder := r.create("f", "")
	must(t, unix.Flock(int(holder.Fd()), unix.LOCK_EX))
	r.hook(script{Ops: ops(faults.OpLock)})
	killed, patient := exec.Command("flock", r.path("f"), "true"), exec.Command("flock", r.path("f"), "true")
	must(t, killed.Start())
	must(t, patient.Start())
	testenv.Eventually(t, "both wait", func() bool { return len(r.do("seen")) == 2 })

	must(t, killed.Process.Kill())
	equal(t, "the killed waiter", killed.Wait().Error(), "signal: killed")
	must(t, holder.Close())
	must(t, patient.Wait())
}
