package faults

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// kernelTimer is a timerfd. The descriptor is kept, since File.Fd may make it blocking.
type kernelTimer struct {
	fd   int
	file *os.File
}

// idleTimers saves four system calls a wait. The garbage collector closes those that it drops.
var idleTimers sync.Pool

// sleepPrecisely is time.Sleep, which can be a millisecond late, to within microseconds.
// It holds no thread, so many requests can wait at once.
func sleepPrecisely(d time.Duration) {
	if d > 0 && awaitKernelTimer(d) != nil {
		time.Sleep(d) // There is no descriptor to spare.
	}
}

func awaitKernelTimer(d time.Duration) error {
	timer, reused := idleTimers.Get().(*kernelTimer)
	if !reused {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		timer = &kernelTimer{fd, os.NewFile(uintptr(fd), "timer")}
	}
	defer idleTimers.Put(timer)
	if err := unix.TimerfdSettime(timer.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := timer.file.Read(expirations[:])
	return err
}
