package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// errPanic is in the chain of every error that was a panic.
var errPanic = errors.New("panic")

// contain turns a panic into an error. Rules are stored, so a panic that ended the
// process would end the next one too, and with it every volume on the node.
func contain(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			slog.Error("recovered from a panic", "panic", cause, "stack", string(debug.Stack()))
			err = fmt.Errorf("%w, which is a bug in the driver: %v", errPanic, cause)
		}
	}()
	return work()
}

// panicIn returns the error if it was a panic, and otherwise nil.
func panicIn(err error) error {
	if errors.Is(err, errPanic) {
		return err
	}
	return nil
}
