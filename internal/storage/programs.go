package storage

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
)

// run runs a filesystem tool, and returns its exit status. The tool dies with
// the driver, but not with the call: one that takes longer than its caller
// waits must still finish, for the retry to find.
func run(ctx context.Context, program string, args ...string) (exitStatus int, err error) {
	// The kernel sends the signal when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	command := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, err := command.CombinedOutput()
	if err != nil {
		err = &programError{program, err, string(bytes.TrimSpace(output))}
	}
	return command.ProcessState.ExitCode(), err
}

type programError struct {
	program string
	err     error
	output  string
}

func (e *programError) Error() string { return fmt.Sprintf("%s: %v: %s", e.program, e.err, e.output) }
