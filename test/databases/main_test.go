//go:build linux

// Package databases cuts the power under real databases on the disk layer, with no
// cluster. Careful programs must lose nothing, and careless ones must be caught.
package databases

import (
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(boltVariable); path == "" {
		drivertest.Main(m)
	} else if err := checkBolt(path); err != nil {
		log.Fatal(err)
	}
}

func must(t *testing.T, err error) { t.Helper(); drivertest.Must(t, err) }

var filesystems = []faults.Filesystem{faults.Ext4, faults.XFS}

// onEachFilesystem runs a test on a published volume that has the disk layer.
// Afterwards the volume must come apart and leave nothing.
func onEachFilesystem(t *testing.T, test func(*testing.T, *disk)) {
	t.Helper()
	for _, filesystem := range filesystems {
		t.Run(string(filesystem), func(t *testing.T) {
			t.Parallel()
			v := drivertest.Start(t).Volume("data", filesystem)
			v.Size, v.Parameters[faults.DiskLayerKey] = 512<<20, "always"
			v.Up()
			t.Cleanup(func() {
				v.Down()
				v.Driver.WantNothingLeft()
			})
			must(t, os.Chmod(filepath.Dir(v.Target), 0o755)) // PostgreSQL does not run as root.
			test(t, &disk{Volume: v, t: t, filesystem: filesystem})
		})
	}
}
