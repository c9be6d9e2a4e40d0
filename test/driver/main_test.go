// Package driver tests the real `faultcsi serve` over gRPC, on the real kernel.
package driver

import (
	"bytes"
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestMain(m *testing.M) { drivertest.Main(m) }

var must = drivertest.Must

const (
	create    = faults.CreateVolume
	attach    = faults.ControllerPublishVolume
	stage     = faults.NodeStageVolume
	publish   = faults.NodePublishVolume
	unpublish = faults.NodeUnpublishVolume
	unstage   = faults.NodeUnstageVolume
	detach    = faults.ControllerUnpublishVolume
	remove    = faults.DeleteVolume
)

// on runs a test for each kind of volume, with a driver that must be left clean.
func on(t *testing.T, kinds []faults.Filesystem, test func(*testing.T, *drivertest.Driver, faults.Filesystem)) {
	t.Helper()
	for _, kind := range kinds {
		name := string(kind)
		if kind == faults.RawBlock {
			name = "block"
		}
		t.Run(name, func(t *testing.T) {
			d := drivertest.Start(t)
			test(t, d, kind)
			d.WantNothingLeft()
		})
	}
}

// withAndWithoutDiskLayer is on, and then the same with every volume on the disk layer.
func withAndWithoutDiskLayer(t *testing.T, kinds []faults.Filesystem, test func(*testing.T, *drivertest.Driver, faults.Filesystem)) {
	t.Helper()
	on(t, kinds, test)
	t.Run("disk layer", func(t *testing.T) {
		on(t, kinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
			d.Parameters[faults.DiskLayerKey] = "always"
			test(t, d, kind)
		})
	})
}

var (
	filesystems = []faults.Filesystem{faults.Ext4, faults.XFS}
	allKinds    = []faults.Filesystem{faults.Ext4, faults.XFS, faults.RawBlock}
)

// write stores random bytes in a published volume, and syncs them.
func write(t *testing.T, v *drivertest.Volume) []byte {
	t.Helper()
	data := make([]byte, 1<<20)
	rand.Read(data)
	file, err := os.OpenFile(v.DataPath(), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.Write(data)
	must(t, err)
	return data
}

func read(t *testing.T, path string, length int) []byte {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	data := make([]byte, length)
	_, err = file.ReadAt(data, 0)
	must(t, err)
	return data
}

func wantData(t *testing.T, v *drivertest.Volume, want []byte) {
	t.Helper()
	if !bytes.Equal(read(t, v.DataPath(), len(want)), want) {
		t.Fatalf("%s does not hold what was written", v.Name)
	}
}

// capacity asks the kernel for the size of a published filesystem or device.
func capacity(t *testing.T, v *drivertest.Volume) int64 {
	t.Helper()
	if v.Capability.GetBlock() != nil {
		device, err := os.Open(v.Target)
		must(t, err)
		defer device.Close()
		size, err := device.Seek(0, unix.SEEK_END)
		must(t, err)
		return size
	}
	var stat unix.Statfs_t
	must(t, unix.Statfs(v.Target, &stat))
	return int64(stat.Blocks) * stat.Bsize
}

func imagePath(v *drivertest.Volume) string {
	return filepath.Join(v.Driver.DataDir, "volumes", v.ID+".img")
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(context.Background(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return string(bytes.TrimSpace(output))
}

func want(t *testing.T, holds bool, what string) {
	t.Helper()
	if !holds {
		t.Fatal("want " + what)
	}
}

// begin makes a call in the background.
func begin(ctx context.Context, v *drivertest.Volume, rpc faults.RPC) <-chan error {
	result := make(chan error, 1)
	go func() { result <- v.Call(ctx, rpc) }()
	return result
}
