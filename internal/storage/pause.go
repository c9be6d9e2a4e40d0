package storage

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/thread"
)

// longestPause keeps a copy that is stuck from holding a pod's writes for ever.
const longestPause = 5 * time.Minute

// pause stops every write to an image until resume is called.
//
// Freezing the filesystem would not work for raw block volumes, and a freeze
// outlives a killed driver and leaves the pod's writers unkillable. Instead this
// starts a write to the image from a page of memory that it never supplies. The
// kernel holds the image's inode lock while it waits for the page, so the loop
// device's writes queue behind it. The write ends, with nothing written, on
// resume or when the process dies.
func pause(image *os.File) (resume func() error, err error) {
	info, err := image.Stat()
	if err != nil {
		return nil, err
	}
	page, faults, err := absentPage()
	if err != nil {
		return nil, err
	}
	finished := make(chan error, 1)
	thread.Go(func() {
		// A signal would make the waiting thread spin.
		var everything unix.Sigset_t
		for i := range everything.Val {
			everything.Val[i] = ^everything.Val[i]
		}
		err := unix.PthreadSigmask(unix.SIG_BLOCK, &everything, nil)
		if err == nil {
			_, err = unix.Pwrite(int(image.Fd()), page[:1], info.Size())
		}
		finished <- err
		faults.Close()
	})
	release := sync.OnceValue(func() error {
		err := unix.Mprotect(page, unix.PROT_NONE) // So that the write fails when woken.
		faults.Close()
		if result := <-finished; !errors.Is(result, unix.EFAULT) {
			err = errors.Join(err, fmt.Errorf("pausing %s: the blocking write ended with: %w", image.Name(), result))
		}
		return errors.Join(err, unix.Munmap(page))
	})
	if err := awaitReadable(faults); err != nil {
		return nil, errors.Join(release(), err)
	}
	timer := time.AfterFunc(longestPause, func() { _ = release() })
	return func() error {
		if !timer.Stop() {
			return errors.Join(fmt.Errorf("the copy took longer than %s", longestPause), release())
		}
		return release()
	}, nil
}

// awaitReadable leaves what there is to read where it is.
func awaitReadable(file *os.File) error {
	conn, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return conn.Read(func(fd uintptr) bool {
		for {
			ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return ready > 0
			}
		}
	})
}
