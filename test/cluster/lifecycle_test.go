//go:build linux && e2e

package cluster

import (
	"bufio"
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/test/cluster/internal/cgroup"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// spare is a second checkout, with a cluster that a test may start and wreck beside the running one.
type spare struct {
	*Cluster
	t              *testing.T
	program, cache string
}

func newSpare(t *testing.T) spare {
	t.Helper()
	running, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	userCache, _ := os.UserCacheDir()
	s := spare{
		// The name is as awkward as a user's directory can be.
		Cluster: &Cluster{checkout: filepath.Join(t.TempDir(), "it's a $long "+strings.Repeat("path", 25))},
		t:       t,
		program: running.path("libexec", "cluster"),
		cache:   cmp.Or(os.Getenv("FAULTCSI_CACHE"), filepath.Join(userCache, "faultcsi")),
	}
	s.must(os.MkdirAll(filepath.Dir(toolsModule(s.checkout)), 0o755))
	s.must(os.Symlink(toolsModule(running.checkout), toolsModule(s.checkout)))
	t.Cleanup(func() { s.run("down") })
	return s
}

func (s spare) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s spare) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.WithoutCancel(s.t.Context()), s.program, args...)
	cmd.Dir = s.checkout
	return cmd
}

func (s spare) run(args ...string) {
	s.t.Helper()
	_, err := shell.Output(s.command(args...))
	s.must(err)
}

func (s spare) up() *exec.Cmd { return s.command("up", s.cache, "--nodes=1", "--snapshots=false") }

// interruptUp signals `up` once the control plane and the node are running.
func (s spare) interruptUp(signal syscall.Signal) {
	s.t.Helper()
	up := s.up()
	progress, err := up.StderrPipe()
	s.must(err)
	s.must(up.Start())
	signalled := false
	for lines := bufio.NewScanner(progress); lines.Scan(); {
		s.t.Log(lines.Text())
		if strings.HasPrefix(lines.Text(), "Starting kubelet") {
			signalled = up.Process.Signal(signal) == nil
		}
	}
	if err := up.Wait(); err == nil || !signalled {
		s.t.Fatalf("up was not interrupted, and ended with: %v", err)
	}
}

func (s spare) expectOnlyLogs() {
	s.t.Helper()
	group, err := cgroup.Find(s.cgroupName())
	s.must(err)
	if len(group) > 0 {
		s.t.Errorf("control groups are left: %v", group)
	}
	entries, err := os.ReadDir(s.path())
	s.must(err)
	if len(entries) != 1 || entries[0].Name() != "logs" {
		s.t.Errorf("files are left: %v", entries)
	}
}

func TestCtrlCDuringUpLeavesNothing(t *testing.T) {
	s := newSpare(t)
	s.interruptUp(syscall.SIGINT)
	s.expectOnlyLogs()
}

func TestDownClearsUpAfterACrash(t *testing.T) {
	s := newSpare(t)
	s.interruptUp(syscall.SIGKILL)
	pid, err := s.supervisor(controlPlane).PID()
	s.must(err)
	if out, err := s.up().CombinedOutput(); err == nil || !strings.Contains(string(out), "already running") {
		t.Errorf("a second up said %q", out)
	}

	// One loop device is the cluster's. The other is the machine's, and has a backing file of the same name.
	type device struct{ Path, BackingFile string }
	attach := func(dir string) device {
		file := filepath.Join(dir, "disk")
		s.must(os.WriteFile(file, make([]byte, 1<<20), 0o600))
		path, err := shell.Output(exec.CommandContext(t.Context(), "losetup", "--find", "--show", file))
		s.must(err)
		return device{Path: strings.TrimSpace(path), BackingFile: file}
	}
	elsewhere := t.TempDir()
	ours, foreign := attach(s.path("nodes", "node1")), attach(elsewhere)
	defer func() { s.must(detachUnder(t.Context(), elsewhere)) }()

	s.must(syscall.Kill(pid, syscall.SIGKILL))
	s.run("down")
	s.expectOnlyLogs()
	attached := map[string]string{}
	for _, device := range loop.Attached() {
		attached[device.Path()] = device.BackingFile
	}
	if strings.HasPrefix(attached[ours.Path], ours.BackingFile) || attached[foreign.Path] != foreign.BackingFile {
		t.Errorf("want %v detached and %v attached, got %v", ours, foreign, attached)
	}
}

func TestEnvAndOnNodeWorkFromAnyDirectory(t *testing.T) {
	s := newSpare(t)
	_, err := shell.Output(s.up())
	s.must(err)
	script := `. "$1" && cd / && kubectl get nodes,crds --output=name && on-node node1 uname -n`
	out, err := shell.Output(exec.CommandContext(t.Context(), "sh", "-c", script, "sh", s.path("env")))
	s.must(err)
	if want := "node/node1\nnode1\n"; out != want {
		t.Errorf("got %q, want %q", out, want)
	}
}
