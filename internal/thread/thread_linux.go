// Package thread runs work that spoils its thread for any other use, as by
// changing the thread's namespaces, credentials or signal mask.
package thread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Go starts work on a thread of its own, which ends when the work does.
//
// That is never the main thread, which stands for the process in /proc and
// cannot end: the runtime would only park it, spoilt as it is.
func Go(work func()) { start(work, make(chan struct{})) }

func start(work func(), started chan struct{}) {
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// While this goroutine occupies the main thread, the next cannot get it.
			defer runtime.UnlockOSThread()
			start(work, started)
			<-started
			return
		}
		close(started)
		work() // The thread stays locked, so the runtime ends it.
	}()
}

// Run is like Go, and waits for the result.
func Run(work func() error) error {
	result := make(chan error)
	Go(func() { result <- work() })
	return <-result
}
