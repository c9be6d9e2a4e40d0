//go:build linux

package supervisor

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

// There is one test, since a process can have only one reaper.
func TestServiceIsRestartedUntilStopped(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	client := Client{Socket: filepath.Join(dir, "socket")}
	go func() { panic(Serve(client.Socket)) }()
	testenv.Eventually(t, "the supervisor answers", func() bool {
		pid, _ := client.PID()
		return pid == os.Getpid()
	})

	if err := client.Start(ctx, Service{Name: "missing", Args: []string{"no-such-program"}}); err == nil {
		t.Error("a missing program started")
	}
	service := Service{Name: "sleeper", Args: []string{"sh", "-c", "echo $$; exec sleep 600"}, Log: filepath.Join(dir, "log")}
	pids := func() []string {
		log, _ := os.ReadFile(service.Log)
		return strings.Fields(string(log))
	}
	for range 2 {
		if err := client.Start(ctx, service); err != nil {
			t.Fatal(err)
		}
	}
	testenv.Eventually(t, "it runs once", func() bool { return len(pids()) == 1 })
	if err := client.Signal(ctx, service.Name, syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "it runs again", func() bool { return len(pids()) == 2 })

	if err := client.Stop(ctx, service.Name); err != nil {
		t.Fatal(err)
	}
	for _, text := range pids() {
		if pid, _ := strconv.Atoi(text); syscall.Kill(pid, 0) == nil {
			t.Errorf("process %d is left", pid)
		}
	}
	if err := client.Signal(ctx, service.Name, syscall.SIGTERM); err == nil {
		t.Error("a stopped service took a signal")
	}
}
