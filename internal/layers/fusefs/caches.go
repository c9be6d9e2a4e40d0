//go:build linux

package fusefs

import (
	"encoding/binary"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// helperVariable, set to a layer's mount point, turns this program into dropPages.
	helperVariable = "FAULTCSI_DROP_PAGES"
	// helperPatience is how long SetHook waits for pages that a fault is holding.
	helperPatience = 2 * time.Second
)

func init() {
	if mountpoint := os.Getenv(helperVariable); mountpoint != "" {
		if err := dropPages(mountpoint, os.Stdin); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// dropAttributes never blocks. It fails only for a node that the kernel has
// forgotten, or a connection that has ended, and neither has a cache.
func (fs *fileSystem) dropAttributes(n *node) {
	const noPages = -1
	fs.server.InodeNotify(n.id, noPages, 0)
}

func (fs *fileSystem) dropAllAttributes() {
	for _, n := range fs.nodes.all() {
		fs.dropAttributes(n)
	}
}

// dropOpenFilesPages needs a helper process. Dropping pages waits for this server,
// so a thread of ours that was killed in the middle of it would never end.
func (l *Layer) dropOpenFilesPages() {
	var paged []uint64
	for _, f := range l.fs.files.all() { // The pages of any other file go when it is opened.
		if n := f.node; n.paged.Swap(false) {
			paged = append(paged, n.id)
		}
	}
	if len(paged) == 0 {
		return
	}
	done := make(chan struct{})
	l.helpers.Go(func() {
		defer close(done)
		if err := l.runHelper(paged); err != nil && !l.Stale() {
			slog.Error("could not drop the file layer's pages", "mountpoint", l.mountpoint, "error", err)
		}
	})
	select {
	case <-done:
	case <-time.After(helperPatience):
	}
}

func (l *Layer) runHelper(ids []uint64) error {
	helper := &exec.Cmd{Path: "/proc/self/exe", Args: os.Args[:1], Env: []string{helperVariable + "=" + l.mountpoint}, Stderr: os.Stderr}
	input, err := helper.StdinPipe()
	if err != nil {
		return err
	}
	if err := helper.Start(); err != nil {
		return err
	}
	pid := uint32(helper.Process.Pid)
	l.fs.helperIDs.Store(pid, struct{}{})
	defer l.fs.helperIDs.Delete(pid)
	// If these fail the helper has ended, and Wait says why.
	_ = binary.Write(input, binary.NativeEndian, ids)
	_ = input.Close()
	return helper.Wait()
}

func (fs *fileSystem) isHelper(caller *fuse.InHeader) bool {
	_, is := fs.helperIDs.Load(caller.Pid)
	return is
}

// dropPages opens each node through the mount, at which the kernel drops its
// pages. Run during init, it is on the main thread, whose ID is the process's.
func dropPages(mountpoint string, input io.Reader) error {
	const handleType = 0x81 // FILEID_INO64_GEN: a node's upper half, lower half and generation
	ids, err := io.ReadAll(input)
	if err != nil {
		return err
	}
	root, err := unix.Open(mountpoint, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", mountpoint, err)
	}
	for ; len(ids) >= 8; ids = ids[8:] {
		id := binary.NativeEndian.Uint64(ids)
		var handle []byte
		for _, word := range []uint32{uint32(id >> 32), uint32(id), 0} {
			handle = binary.NativeEndian.AppendUint32(handle, word)
		}
		// A node that has been forgotten meanwhile has no pages.
		if fd, err := unix.OpenByHandleAt(root, unix.NewFileHandle(handleType, handle), unix.O_RDONLY); err == nil {
			closeFD(fd)
		}
	}
	return nil
}
