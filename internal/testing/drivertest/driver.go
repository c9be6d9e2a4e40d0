// Package drivertest runs the real `faultcsi serve` for a test, and calls it as
// kubelet and the sidecars would.
package drivertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

// NodeID is the name of the driver's node.
const NodeID = "node1"

// binaryVariable names the program under test, once it has been built.
const binaryVariable = "FAULTCSI_TEST_BINARY"

// Main builds faultcsi, with the race detector if the test has it, and then is
// testenv.Main. Call it from TestMain.
func Main(m *testing.M) {
	if os.Getenv(binaryVariable) == "" {
		if err := build(); err != nil {
			fmt.Fprintln(os.Stderr, "building faultcsi:", err)
			os.Exit(1)
		}
	}
	testenv.Main(m)
}

func build() error {
	module, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.GoMod}}", "github.com/faultcsi/faultcsi").Output()
	if err != nil {
		return err
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	binary, args := filepath.Join(root, "bin", "test", "faultcsi"), []string{"build"}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		binary, args = binary+"-race", append(args, "-race")
	}
	command := exec.CommandContext(context.Background(), "go", append(args, "-o", binary, "./cmd/faultcsi")...)
	command.Dir, command.Stderr = root, os.Stderr
	return errors.Join(command.Run(), os.Setenv(binaryVariable, binary))
}

// Binary returns the path of the program under test.
func Binary() string { return os.Getenv(binaryVariable) }

// Driver is a `faultcsi serve` process and clients of it, which reconnect when
// it restarts.
type Driver struct {
	csi.ControllerClient
	csi.GroupControllerClient
	csi.NodeClient
	// Dir holds the socket, the log, DataDir and the paths that volumes mount on.
	Dir, DataDir string
	// Program and Flags are what the next Restart runs.
	Program string
	Flags   []string
	// Parameters are those that each Volume starts with.
	Parameters map[string]string

	t    testing.TB
	conn *grpc.ClientConn

	mu      sync.Mutex
	process *exec.Cmd
}

// Start runs a driver with an empty data directory. At the end of the test it
// is killed, and the test fails if a mount or a loop device is left.
func Start(t testing.TB, flags ...string) *Driver {
	t.Helper()
	d := New(t, flags...)
	d.Restart()
	return d
}

// New is Start for a test that prepares DataDir first, and then calls Restart.
func New(t testing.TB, flags ...string) *Driver {
	t.Helper()
	d := &Driver{t: t, Dir: testenv.Dir(t), Program: Binary(), Flags: flags, Parameters: map[string]string{}}
	d.DataDir = filepath.Join(d.Dir, "data")
	var err error
	d.conn, err = grpc.NewClient(d.Endpoint(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 2 * time.Millisecond, Multiplier: 1, MaxDelay: 2 * time.Millisecond},
			MinConnectTimeout: time.Minute,
		}))
	Must(t, err)
	d.ControllerClient, d.NodeClient = csi.NewControllerClient(d.conn), csi.NewNodeClient(d.conn)
	d.GroupControllerClient = csi.NewGroupControllerClient(d.conn)
	t.Cleanup(func() {
		d.Kill()
		d.conn.Close()
		log := d.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "\ngoroutine ") || strings.Contains(log, "recovered from a panic") {
			t.Error("the driver raced or panicked")
		}
		if t.Failed() {
			t.Logf("the end of the driver's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return d
}

// Endpoint returns the driver's CSI endpoint.
func (d *Driver) Endpoint() string { return "unix://" + filepath.Join(d.Dir, "csi.sock") }

// Log returns all that the driver has logged.
func (d *Driver) Log() string {
	log, _ := os.ReadFile(filepath.Join(d.Dir, "driver.log"))
	return string(log)
}

// PID returns the driver's process ID.
func (d *Driver) PID() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.process.Process.Pid
}

// Exited reports whether the driver has ended without a Kill.
func (d *Driver) Exited() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process == nil {
		return false
	}
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, d.process.Process.Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo != 0
}

// Kill sends SIGKILL, and waits until the process has gone.
func (d *Driver) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.process != nil {
		_ = d.process.Process.Kill() // It may have exited by itself.
		_ = d.process.Wait()
		d.process = nil
	}
}

// Launch is Restart with no wait, for a driver that a rule keeps from answering.
func (d *Driver) Launch() {
	d.t.Helper()
	d.Kill()
	log, err := os.OpenFile(filepath.Join(d.Dir, "driver.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	Must(d.t, err)
	defer log.Close()
	process := exec.CommandContext(context.Background(), d.Program,
		append([]string{"serve", "--endpoint", d.Endpoint(), "--data-dir", d.DataDir, "--node-id", NodeID}, d.Flags...)...)
	process.Stdout, process.Stderr = log, log
	Must(d.t, process.Start())
	d.mu.Lock()
	d.process = process
	d.mu.Unlock()
}

// Restart kills the driver if it is running, starts it, and waits until it answers.
func (d *Driver) Restart() {
	d.t.Helper()
	d.Launch()
	var err error
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// The first attempt may go out on the connection to the old process.
	for {
		if _, err = csi.NewIdentityClient(d.conn).Probe(ctx, &csi.ProbeRequest{}); err == nil || ctx.Err() != nil {
			break
		}
	}
	Must(d.t, err)
}

// Reboot kills the driver and its layers, takes away its mounts and loop devices, and starts it.
func (d *Driver) Reboot() {
	d.t.Helper()
	d.Kill()
	d.killLayers("")
	for _, path := range slices.Backward(testenv.Mounts(d.t, d.Dir)) {
		if path != d.DataDir {
			_ = unix.Unmount(path, unix.MNT_DETACH) // It may have gone with a peer.
		}
	}
	for _, device := range d.Devices("") {
		Must(d.t, loop.Release(device))
	}
	testenv.Eventually(d.t, "the loop devices to go", func() bool { return len(d.Devices("")) == 0 })
	d.Restart()
}

// Devices asks the kernel for the loop devices of a volume, or of all if id is empty.
func (d *Driver) Devices(id string) []string {
	// The file of a disk layer has a path that ends in its image's.
	return testenv.LoopDevices(filepath.Join(d.DataDir, "volumes") + "/" + id)
}

// Files lists what the data directory holds for volumes and snapshots.
func (d *Driver) Files() []string {
	var files []string
	for _, dir := range []string{"volumes", "snapshots", "mounts", "layers"} {
		found, _ := filepath.Glob(filepath.Join(d.DataDir, dir, "*"))
		files = append(files, found...)
	}
	return files
}

// WantNothingLeft fails the test unless the machine is as the driver found it.
func (d *Driver) WantNothingLeft() {
	d.t.Helper()
	mounts := slices.DeleteFunc(testenv.Mounts(d.t, d.Dir), func(path string) bool { return path == d.DataDir })
	processes := slices.Collect(maps.Values(d.layerProcesses("")))
	if left := slices.Concat(mounts, processes, d.Devices(""), d.Files()); len(left) > 0 {
		d.t.Fatalf("left behind: %q", left)
	}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
