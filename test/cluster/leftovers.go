//go:build linux

package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// Volume identifies a volume in the paths that kubelet and the driver use.
type Volume struct {
	// Name is the name of the PersistentVolume.
	Name string
	// Handle is the CSI volume ID.
	Handle string
}

// appearsIn reports whether a path belongs to the volume. Kubelet names a staging path after the handle's hash.
func (v Volume) appearsIn(path string) bool {
	marks := []string{v.Name, v.Handle, fmt.Sprintf("%x", sha256.Sum256([]byte(v.Handle)))}
	return slices.ContainsFunc(marks, func(mark string) bool { return mark != "" && strings.Contains(path, mark) })
}

// Mounts is the node's mount table.
func (n Node) Mounts() ([]*mountinfo.Info, error) {
	pid, err := n.pid()
	if err != nil {
		return nil, err
	}
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return nil, err
	}
	defer table.Close()
	return mountinfo.GetMountsFromReader(table, nil)
}

// Leftovers describes each loop device of a volume, and each of its mounts on a running node.
func (c *Cluster) Leftovers(volume Volume) ([]string, error) {
	var found, devices []string
	for _, device := range loop.Attached() {
		if volume.appearsIn(device.BackingFile) {
			devices = append(devices, device.Path())
			found = append(found, device.Path()+" is backed by "+device.BackingFile)
		}
	}
	for _, n := range c.Nodes() {
		if _, err := n.pid(); err != nil {
			continue // a killed node has no mounts
		}
		mounts, err := n.Mounts()
		if err != nil {
			return nil, err
		}
		for _, m := range mounts {
			if volume.appearsIn(m.Mountpoint) || volume.appearsIn(m.Root) || slices.Contains(devices, m.Source) {
				found = append(found, fmt.Sprintf("%s has %s mounted on %s", n, m.Source, m.Mountpoint))
			}
		}
	}
	return found, nil
}

// AwaitNoLeftovers waits until a volume has no mount and no loop device. The error lists those that stay.
func (c *Cluster) AwaitNoLeftovers(ctx context.Context, volume Volume) error {
	return waitFor(ctx, "the release of volume "+volume.Name, func(context.Context) error {
		found, err := c.Leftovers(volume)
		if len(found) > 0 {
			return fmt.Errorf("left over: %s", strings.Join(found, "; "))
		}
		return err
	})
}
