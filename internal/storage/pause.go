package storage

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"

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
		return nil, fmt.Errorf("copying a volume in use needs the kernel's userfaultfd: %w", err)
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
	var message [32]byte
	if _, err := faults.Read(message[:]); err != nil {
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

// absentPage returns a page whose first use blocks, and is announced on the file.
func absentPage() ([]byte, *os.File, error) {
	const api, handshake, register, missing = 0xaa, 0xc018aa3f, 0xc020aa00, 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		return nil, nil, errno
	}
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(int(fd)))
	}
	if err = ioctl(int(fd), handshake, unsafe.Pointer(&[3]uint64{api})); err == nil {
		err = ioctl(int(fd), register, unsafe.Pointer(&[4]uint64{uint64(uintptr(unsafe.Pointer(&page[0]))), uint64(len(page)), missing}))
	}
	if err != nil {
		return nil, nil, errors.Join(err, unix.Munmap(page), unix.Close(int(fd)))
	}
	return page, os.NewFile(fd, "userfaultfd"), nil
}
