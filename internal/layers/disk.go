//go:build linux

package layers

import (
	"os"

	"github.com/faultcsi/faultcsi/internal/layers/fusedisk"
	"github.com/faultcsi/faultcsi/internal/layers/ruleset"
)

// mountedDisk is a disk layer, in the process that serves it.
type mountedDisk struct{ *fusedisk.Layer }

func mountDisk(image *os.File, at placement) (mounted, error) {
	if err := fusedisk.PrepareProcess(); err != nil {
		return nil, err
	}
	layer, err := fusedisk.Mount(fusedisk.Config{Image: image, Path: at.backing, MountPoint: at.mountPoint})
	return mountedDisk{layer}, err
}

func (d mountedDisk) enforce(rules ruleset.InForce) { d.SetRules(rules.Disk()) }

// obey has nothing to do before an abort, since the kernel caches nothing of the image.
func (mountedDisk) obey(order) error { return nil }
