//go:build linux

package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/faultcsi/faultcsi/test/cluster/internal/cgroup"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

// Down removes the cluster, in whatever state it is: processes, mounts, networks, control groups, loop devices and files.
// Only the logs stay, until the next Up.
func Down(ctx context.Context) error {
	c, err := locate()
	if err != nil {
		return err
	}
	lock, err := shell.Lock(c.checkout)
	if err != nil {
		return err
	}
	defer lock.Close()
	return c.remove(ctx)
}

// remove runs to its end even after Ctrl-C. Mounts and networks go with the last process of their namespaces.
func (c *Cluster) remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	group, err := cgroup.Find(c.cgroupName())
	if err != nil {
		return err
	}
	if err := group.Destroy(ctx); err != nil {
		return err
	}
	// The files go last: they are how a second attempt would recognise the loop devices.
	if err := detachUnder(ctx, c.path("nodes")); err != nil {
		return err
	}
	entries, err := os.ReadDir(c.path())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if path := c.path(entry.Name()); path != c.Logs() {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
	}
	return shell.Run(ctx, "chown", "--recursive", "--no-dereference", "--reference", c.checkout, c.path())
}
