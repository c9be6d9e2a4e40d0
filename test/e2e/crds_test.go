//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
)

// snapshotCRDDir returns the directory of the snapshot CRDs, in the Go module that the cluster's sidecars are built with.
func (s *scene) snapshotCRDDir() string {
	s.t.Helper()
	download := exec.CommandContext(s.ctx(), "go", "mod", "download", "-json", "github.com/kubernetes-csi/external-snapshotter/client/v8")
	download.Dir = filepath.Join(local.Checkout(), "test", "cluster", "tools")
	download.Env = append(download.Environ(), "GOWORK=off")
	output, err := download.Output()
	var module struct{ Dir string }
	s.must(errors.Join(err, json.Unmarshal(output, &module)))
	return filepath.Join(module.Dir, "config", "crd")
}
