//go:build linux

package databases

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// patience is generous because only a failing test ever uses it up.
const patience = 2 * time.Minute

// output returns what a command printed. An error has what it complained of.
func output(cmd *exec.Cmd) (string, error) {
	var out, complaint strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &complaint
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// Damaged data can send a program round in circles.
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil {
		return "", fmt.Errorf("%s: %w: %s%s", cmd.Path, err, tail(out.String()), tail(complaint.String()))
	}
	return strings.TrimSpace(out.String()), nil
}

func tail(text string) string { return text[max(0, len(text)-1500):] }

// server is a database's process, in namespaces of its own as in a container. So
// one signal ends it with all its children, and frees its shared memory.
type server struct {
	cmd    *exec.Cmd
	log    bytes.Buffer
	exited chan struct{}
}

// start returns once ready succeeds, or says why the server gave up.
func (s *server) start(cmd *exec.Cmd, ready func() error) error {
	*s = server{cmd: cmd, exited: make(chan struct{})}
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWNET
	cmd.Stdout, cmd.Stderr = &s.log, &s.log
	if err := cmd.Start(); err != nil {
		close(s.exited)
		return err
	}
	go func() {
		_ = cmd.Wait() // The log says why it ended.
		close(s.exited)
	}()
	var err error
	poll.Within(patience, func() bool {
		err = ready()
		select {
		case <-s.exited:
			return true
		default:
			return err == nil
		}
	})
	if err != nil {
		s.stop()
		return fmt.Errorf("the server did not start: %w\n%s", err, tail(s.log.String()))
	}
	return nil
}

func (s *server) kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		_ = s.cmd.Process.Kill() // It may have exited by itself.
	}
}

func (s *server) wait() {
	if s.exited != nil {
		<-s.exited
	}
}

func (s *server) stop() {
	s.kill()
	s.wait()
}
