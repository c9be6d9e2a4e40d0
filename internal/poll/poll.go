// Package poll waits for a state of which nothing sends notice, such as a loop
// device being let go, or an object that a command does not watch.
package poll

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Briefly outlasts the short holds that others have on a device or a mount:
// udev's, that of a container that is starting, or that of our own child between
// fork and exec.
const Briefly = 2 * time.Second

// Until repeats a check of the cluster until it returns nil. If ctx ends first,
// the error says what was awaited and what the check last found instead.
func Until(ctx context.Context, what string, check func() error) error {
	if err := repeat(ctx, 20*time.Millisecond, 200*time.Millisecond, check); err != nil {
		return fmt.Errorf("gave up waiting for %s: %w", what, err)
	}
	return nil
}

var errNotYet = errors.New("not yet")

// Within repeats a cheap, local check, and reports whether it held in time.
func Within(limit time.Duration, holds func() bool) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err := repeat(ctx, 100*time.Microsecond, 20*time.Millisecond, func() error {
		if holds() {
			return nil
		}
		return errNotYet
	})
	return err == nil
}

// repeat doubles its pause from shortest to longest. It returns the last finding
// that the end of ctx did not cause.
func repeat(ctx context.Context, shortest, longest time.Duration, check func() error) error {
	var last error
	for pause := shortest; ; pause = min(2*pause, longest) {
		err := check()
		if err == nil {
			return nil
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(pause):
		}
	}
}
