package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// canary is a directory of the node that is mounted below the volume, as a
// privileged pod can do. Its files have the names that the rules aim at.
type canary struct {
	dir string
	// mount keeps hold of the mount, whose path a fault can hide or break.
	mount *os.File
	// onNode says that the target had no volume on it when the canary was mounted.
	onNode bool
}

func (c *canary) create(t *testing.T, target string) {
	t.Helper()
	c.dir = target + "-canary"
	drivertest.Must(t, os.Mkdir(c.dir, 0o755))
	for _, name := range podFiles {
		drivertest.Must(t, os.WriteFile(filepath.Join(c.dir, name), content, 0o644))
	}
	t.Cleanup(c.unmount)
}

// mountCanary does nothing on a volume that has failed too badly to take a mount.
func (w *Workload) mountCanary() {
	c, below := &w.canary, filepath.Join(w.Target, "below")
	if c.mount != nil || w.Kind.Filesystem == faults.RawBlock {
		return
	}
	_ = os.Mkdir(below, 0o755) // If it is not there now, the mount fails.
	err := unix.Mount(c.dir, below, "", unix.MS_BIND, "")
	if err == nil {
		c.onNode = !w.IsMounted(w.Target)
		c.mount, err = os.OpenFile(below, unix.O_PATH, 0)
	}
	if err != nil && len(w.rules) == 0 {
		w.fatalf("mounting the canary: %v", err)
	}
}

func (c *canary) unmount() {
	if c.mount != nil {
		// The kernel has done it already if it dropped the directory of a file layer.
		_ = unix.Unmount(fmt.Sprint("/proc/self/fd/", c.mount.Fd()), unix.MNT_DETACH)
		c.mount.Close()
		c.mount, c.onNode = nil, false
	}
}

func (c *canary) check() error {
	if entries, err := os.ReadDir(c.dir); len(entries) != len(podFiles) {
		return errors.Join(fmt.Errorf("it holds %v", entries), err)
	}
	for _, name := range podFiles {
		if data, err := os.ReadFile(filepath.Join(c.dir, name)); !bytes.Equal(data, content) {
			return errors.Join(fmt.Errorf("%s has changed", name), err)
		}
	}
	return nil
}

// StopPod takes away what the pod has mounted, so that the test can make its own calls.
func (w *Workload) StopPod() { w.canary.unmount() }

func (w *Workload) wantBystandersUntouched() {
	if err := w.canary.check(); err != nil {
		w.fatalf("the directory that was mounted below the volume was harmed: %v", err)
	}
	w.node.mu.Lock()
	neighbours := slices.Collect(maps.Values(w.node.neighbours))
	w.node.mu.Unlock()
	nodeWide := slices.ContainsFunc(w.rules, func(r *trialRule) bool { return r.set && r.Source == OnNode && !r.Refused(w.Kind) })
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	for _, neighbour := range neighbours {
		_, err := neighbour.readWitness(ctx)
		err = errors.Join(err, neighbour.writeFile(scratch), neighbour.canary.check())
		if !nodeWide {
			// Another workload may be in the same call, or cloning it.
			if _, refusal := w.node.send(ctx, neighbour.Volume, faults.NodePublishVolume); status.Code(refusal) != codes.Aborted {
				err = errors.Join(err, refusal)
			}
		}
		if err != nil {
			w.fatalf("%s was harmed: %v", neighbour.Name, err)
		}
	}
}
