//go:build linux

package process

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// procIsOurs reports whether /proc numbers threads as our PID namespace does.
var procIsOurs = sync.OnceValue(func() bool {
	self, _ := os.Readlink("/proc/self")
	return self == strconv.Itoa(os.Getpid())
})

// Dying reports whether a thread has ended, or has a signal that will end it. The kernel
// gives 0 as the ID of one outside our PID namespace, which cannot be seen.
func Dying(thread int) (dying, seen bool) {
	if thread == 0 || !procIsOurs() {
		return false, false
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	if err != nil {
		return errors.Is(err, fs.ErrNotExist), true
	}
	return strings.Contains(string(status), "\nState:\tZ") || hasFatalSignal(string(status)), true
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

// PeerID returns the ID of the process at the other end of a connection, or 0 if
// that cannot be seen.
func PeerID(conn *net.UnixConn) (pid int) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) { // It fails only for a connection that has been closed.
		if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(peer.Pid)
		}
	})
	return pid
}
