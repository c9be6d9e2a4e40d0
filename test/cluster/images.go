//go:build linux

package cluster

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/faultcsi/faultcsi/test/cluster/internal/image"
	"github.com/faultcsi/faultcsi/test/cluster/internal/programs"
	"github.com/faultcsi/faultcsi/test/cluster/internal/shell"
)

const (
	pauseImage          = "localhost/pause:dev"
	containerdNamespace = "k8s.io"
)

// stockImages are on every node from the start. The sidecars go by their upstream names, so that manifests need no change.
func stockImages(bin string) []image.Image {
	sidecar := func(name, version string) image.Image {
		return image.Image{
			Name:       "registry.k8s.io/sig-storage/" + name + ":" + version,
			Entrypoint: []string{name},
			Programs:   []string{filepath.Join(bin, name)},
		}
	}
	return []image.Image{
		{Name: pauseImage, Busybox: true, Entrypoint: []string{"sleep", "2147483647"}},
		{Name: "docker.io/library/busybox:stable", Busybox: true, Cmd: []string{"sh"}},
		{Name: "localhost/sqlite:dev", Busybox: true, Cmd: []string{"sh"}, Programs: []string{"sqlite3"}},
		sidecar("csi-provisioner", "v6.4.1"),
		sidecar("csi-attacher", "v4.13.1"),
		sidecar("csi-resizer", "v2.3.1"),
		sidecar("csi-snapshotter", "v8.7.1"),
		sidecar("snapshot-controller", "v8.7.1"),
	}
}

// driverImage stands in for the Dockerfile's image, with this machine's filesystem tools.
func driverImage(program string) image.Image {
	return image.Image{
		Name:       "localhost/faultcsi:dev",
		Entrypoint: []string{"faultcsi"},
		Busybox:    true,
		Files:      []string{"/etc/mke2fs.conf"},
		Programs: []string{
			program,
			"mount", "umount", "blkid", "blockdev", "fsck", "losetup",
			"mke2fs", "mkfs.ext4", "e2fsck", "fsck.ext4", "resize2fs", "tune2fs", "dumpe2fs", "debugfs",
			"mkfs.xfs", "fsck.xfs", "xfs_repair", "xfs_growfs", "xfs_admin", "xfs_db", "xfs_io",
		},
	}
}

// imageStore returns a containerd root directory with the images unpacked in it.
// It is made once and cached: importing them would take each node longer than all the rest of its start.
func imageStore(ctx context.Context, set programs.Set, images []image.Image) (string, error) {
	store := filepath.Join(set.Dir(), fmt.Sprintf("images-%.6x", sha256.Sum256(fmt.Append(nil, images))))
	lock, err := shell.Lock(set.Dir())
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if _, err := os.Stat(store); err == nil {
		return store, nil
	}

	log.Print("Making the images. This happens once.")
	partial := store + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return "", err
	}
	if err := fillImageStore(ctx, set.Bin(), partial, images); err != nil {
		return "", err
	}
	return store, os.Rename(partial, store)
}

func fillImageStore(ctx context.Context, bin, store string, images []image.Image) error {
	scratch, err := os.MkdirTemp("/tmp", "faultcsi-") // not TMPDIR, which may be too long for a socket
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	config, socket := filepath.Join(scratch, "containerd.toml"), filepath.Join(scratch, "containerd.sock")
	if err := new(settings).render("image-store.toml", config, 0o644); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	containerd := exec.CommandContext(ctx, filepath.Join(bin, "containerd"),
		"--config", config, "--root", store, "--state", filepath.Join(scratch, "state"), "--address", socket)
	containerd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if err := containerd.Start(); err != nil {
		return err
	}
	defer func() {
		stop()
		_ = containerd.Wait() // killed, as intended: each import has been committed
	}()

	ctr := func(ctx context.Context, args ...string) error {
		return shell.Run(ctx, filepath.Join(bin, "ctr"), append([]string{"--address", socket, "--namespace", containerdNamespace}, args...)...)
	}
	if err := waitFor(ctx, "containerd", func(ctx context.Context) error { return ctr(ctx, "version") }); err != nil {
		return err
	}
	archive := filepath.Join(scratch, "image.tar")
	for _, img := range images {
		if err := img.Write(ctx, archive); err != nil {
			return err
		}
		if err := ctr(ctx, "images", "import", archive); err != nil {
			return err
		}
	}
	return nil
}

// copyImageStore shares the store's layers with a node, which gets its own copy of the databases that it will write to.
func copyImageStore(ctx context.Context, store, target string) error {
	if err := shell.Share(ctx, store, target); err != nil {
		return err
	}
	for _, database := range []string{"io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"} {
		if err := shell.Run(ctx, "cp", "--remove-destination", filepath.Join(store, database), filepath.Join(target, database)); err != nil {
			return err
		}
	}
	return nil
}

// LoadImage imports an image archive, such as `docker save` writes, on every node.
func (c *Cluster) LoadImage(ctx context.Context, archive string) error {
	return c.eachNode(ctx, func(n Node, ctx context.Context) error {
		file, err := os.Open(archive)
		if err != nil {
			return err
		}
		defer file.Close()
		cmd, err := n.Command(ctx, "ctr", "images", "import", "--local", "-")
		if err != nil {
			return err
		}
		cmd.Stdin = file
		_, err = shell.Output(cmd)
		return err
	})
}
