package drivertest

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

// layerProcesses returns the command lines, by process ID, that serve the layer of
// a volume, or of all if id is empty.
func (d *Driver) layerProcesses(id string) map[int]string {
	return testenv.ProcessesNaming(filepath.Join(d.DataDir, "layers") + "/" + id)
}

func (d *Driver) killLayers(id string) {
	d.t.Helper()
	for pid := range d.layerProcesses(id) {
		_ = unix.Kill(pid, unix.SIGKILL) // It may have exited by itself.
	}
	testenv.Eventually(d.t, "the layers' processes to end", func() bool { return len(d.layerProcesses(id)) == 0 })
}

// KillLayer kills the process that serves the volume's layer, if there is one.
func (v *Volume) KillLayer() {
	v.Driver.t.Helper()
	v.Driver.killLayers(v.ID)
}

// ServerPID returns the ID of the process that serves the volume's layer. If it
// has none of its own, that is the driver's.
func (v *Volume) ServerPID() int {
	for pid := range v.Driver.layerProcesses(v.ID) {
		return pid
	}
	return v.Driver.PID()
}
