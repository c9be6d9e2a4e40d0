//go:build linux

package fusefs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// A wait for a real disk does not end with EINTR, and PostgreSQL for one panics if
// an fsync does. But the kernel tells a FUSE server only of the first signal that a
// caller gets, not which it is, and then waits for the answer even through SIGKILL.
// So from that first signal on, the layer watches the caller in /proc.

var errWaiting = errors.New("the caller is still waiting")

// untilKilled returns a context that ends once a request's caller has a signal that
// will kill it, or the connection has ended.
func (fs *fileSystem) untilKilled(interrupt <-chan struct{}, thread uint32) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		select {
		case <-interrupt:
		case <-ctx.Done():
			return
		}
		_ = poll.Until(ctx, "a fatal signal", func() error { // It fails only when the strike is over.
			if isDying(thread) || fs.disconnected() {
				return nil
			}
			return errWaiting
		})
	}()
	return ctx, cancel
}

func (fs *fileSystem) disconnected() bool {
	device := []unix.PollFd{{Fd: int32(fs.device)}}
	_, err := unix.Poll(device, 0)
	return err == nil && device[0].Revents&unix.POLLERR != 0
}

// procIsOurs reports whether /proc numbers threads as the kernel's requests do.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// isDying is also true of a thread that cannot be seen, which could else never be
// killed. The kernel gives 0 as the ID of one outside our PID namespace.
func isDying(thread uint32) bool {
	if thread == 0 || !procIsOurs() {
		return true
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	return hasFatalSignal(string(status))
}

// hasFatalSignal reads a thread's /proc status. The kernel turns most fatal signals
// into SIGKILL at once, but not those that dump core or that come behind another.
func hasFatalSignal(status string) bool {
	signals := func(field string) uint64 {
		_, rest, _ := strings.Cut(status, "\n"+field+":\t")
		digits, _, _ := strings.Cut(rest, "\n")
		set, _ := strconv.ParseUint(digits, 16, 64) // A field that is missing holds no signals.
		return set
	}
	survived := signals("SigBlk") | signals("SigIgn") | signals("SigCgt")
	for _, harmless := range []unix.Signal{
		unix.SIGCHLD, unix.SIGCONT, unix.SIGURG, unix.SIGWINCH, unix.SIGSTOP, unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU,
	} {
		survived |= 1 << (harmless - 1)
	}
	return (signals("SigPnd")|signals("ShdPnd"))&^survived != 0
}
