package thread

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/poll"
)

func TestWorkGetsAThreadThatEndsWithIt(t *testing.T) {
	for range 200 { // The scheduler offers the main thread only now and then.
		var id int
		if err := Run(func() error { id = unix.Gettid(); return unix.EIO }); !errors.Is(err, unix.EIO) {
			t.Fatalf("got %v, want the work's error", err)
		}
		if id == os.Getpid() {
			t.Fatal("the work ran on the main thread")
		}
		ended := func() bool { return unix.Access(fmt.Sprint("/proc/self/task/", id), unix.F_OK) != nil }
		if !poll.Within(10*poll.Briefly, ended) {
			t.Fatalf("thread %d lives on", id)
		}
	}
}
