//go:build linux

// Package testenv runs tests that use the real kernel: it keeps their mounts
// and processes away from the machine, and fails a test that leaves any behind.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// The test binary runs three times over: a supervisor on the machine, the init
// process of the new namespaces, and the tests. These variables tell them apart.
const (
	roleVariable = "FAULTCSI_TEST_ROLE"
	rootVariable = "FAULTCSI_TEST_ROOT"
	roleInit     = "init"
	roleTests    = "tests"
)

// Main runs a package's tests in mount and PID namespaces of their own, and
// exits. Call it from TestMain. It fails when not run as root.
func Main(m *testing.M) {
	var code int
	var err error
	switch os.Getenv(roleVariable) {
	case roleTests:
		code = m.Run()
	case roleInit:
		code, err = runInit()
	default:
		code, err = supervise()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testenv:", err)
		code = 1
	}
	os.Exit(code)
}

// supervise outlives the namespaces, so that it can free loop devices, which
// belong to the whole machine, even after a panic, a timeout or Ctrl-C.
func supervise() (int, error) {
	if os.Geteuid() != 0 {
		return 0, errors.New("these tests use loop devices and mounts: run them as root")
	}
	root, err := os.MkdirTemp("", "fcsi")
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	cmd := again(roleInit, rootVariable+"="+root)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID,
		Pdeathsig:  unix.SIGKILL,
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, unix.SIGINT, unix.SIGTERM, unix.SIGQUIT)
	if err := errors.Join(os.Chmod(root, searchable), cmd.Start()); err != nil {
		return 0, errors.Join(err, os.Remove(root))
	}
	go func() {
		<-interrupts
		_ = cmd.Process.Kill()
	}()
	_ = cmd.Wait() // The exit code says it all.
	return cmd.ProcessState.ExitCode(), errors.Join(detachAll(LoopDevices(root+"/")), os.RemoveAll(root))
}

// runInit is PID 1. It reaps orphans, such as a killed driver's children, until
// the tests end.
func runInit() (int, error) {
	// Private cuts the ties to the machine; shared is how a node's mounts are.
	for _, propagation := range []uintptr{unix.MS_PRIVATE, unix.MS_SHARED} {
		if err := unix.Mount("", "/", "", unix.MS_REC|propagation, ""); err != nil {
			return 0, fmt.Errorf("set mount propagation: %w", err)
		}
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return 0, fmt.Errorf("mount /proc: %w", err)
	}
	tests := again(roleTests)
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err != nil && !errors.Is(err, unix.EINTR):
			return 0, fmt.Errorf("wait for the tests: %w", err)
		case pid == tests.Process.Pid && status.Signaled():
			return 0, fmt.Errorf("the tests were ended by a signal: %v", status.Signal())
		case pid == tests.Process.Pid:
			return status.ExitStatus(), nil
		}
	}
}

// again prepares another run of this test binary in the given role.
func again(role string, env ...string) *exec.Cmd {
	return &exec.Cmd{
		Path:   "/proc/self/exe",
		Args:   os.Args,
		Env:    append(append(os.Environ(), roleVariable+"="+role), env...),
		Stdin:  os.Stdin,
		Stdout: os.Stdout,
		Stderr: os.Stderr,
	}
}
