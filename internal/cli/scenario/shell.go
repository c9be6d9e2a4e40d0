package scenario

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// keptOutput is how much of the end of a command's output is kept.
const keptOutput = 64 << 10

// Shell runs users' commands on this machine.
type Shell struct {
	// Env is added to the program's own environment.
	Env []string
}

// Run runs a command with sh, and returns the end of its output. The error quotes the last lines.
//
// The command has a process group of its own. So Ctrl-C does not reach it and make it look as
// if it had failed, and nothing that it starts outlives it.
func (s Shell) Run(ctx context.Context, command string) (string, error) {
	var output tail
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Env = append(os.Environ(), s.Env...)
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 3 * time.Second // to clean up after that signal, or for a child in the background that holds the output open
	if err := cmd.Start(); err != nil {
		return "", err
	}
	err := cmd.Wait()
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // It fails if the group is empty, as it usually is.

	text := strings.TrimSpace(strings.ToValidUTF8(string(output), "\uFFFD"))
	switch {
	case err == nil || errors.Is(err, exec.ErrWaitDelay):
		return text, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	}
	if text == "" {
		return "", err
	}
	return text, fmt.Errorf("%w: %s", err, lastLines(text))
}

// cannotRun reports whether the shell found no such command, or may not execute it.
func cannotRun(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && (exit.ExitCode() == 126 || exit.ExitCode() == 127)
}

func lastLines(text string) string {
	const mostLines, mostBytes = 5, 1000
	lines := strings.Split(strings.ToValidUTF8(text[max(0, len(text)-mostBytes):], ""), "\n")
	return strings.Join(lines[max(0, len(lines)-mostLines):], "\n")
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-keptOutput):]
	return len(p), nil
}
