//go:build linux

// Package fusefs is the file layer: a FUSE filesystem that passes each operation
// to a real one, after asking a hook what should go wrong with it.
//
// The process that serves a layer must never use it. A thread that is killed
// while it waits for an answer goes on waiting, and keeps /dev/fuse open, so the
// kernel never learns that no answer will come. Binding, unmounting, O_PATH and
// statx with AT_STATX_DONT_SYNC ask nothing of the server, and are safe.
package fusefs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/kernel"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	maxRequestBytes = 1 << 20
	// maxBackground is high so that page faults hung on one file leave room for others.
	maxBackground = 1024

	capabilities = fuse.CAP_ATOMIC_O_TRUNC | fuse.CAP_DONT_MASK | fuse.CAP_HANDLE_KILLPRIV_V2 |
		fuse.CAP_READDIRPLUS_AUTO | fuse.CAP_DIRECT_IO_ALLOW_MMAP
)

// Layer is a mounted file layer.
type Layer struct {
	fs         *fileSystem
	mountpoint string
	pin        int // O_PATH on the mount, which keeps it in place when aborted
	stop       context.CancelFunc
	stopped    chan struct{} // closed once nothing is served and no backing file is open
	helpers    sync.WaitGroup

	mu     sync.Mutex
	closed bool
}

// Mount serves the directory backing at mountpoint, with no hook. The backing
// filesystem must support file handles, as ext4 and XFS do.
func Mount(backing, mountpoint string) (*Layer, error) {
	layer, err := mount(backing, mountpoint, canMapUncachedFiles())
	if err != nil {
		return nil, fmt.Errorf("mount the file layer at %s: %w", mountpoint, err)
	}
	return layer, nil
}

// canMapUncachedFiles must be known before the kernel lists its capabilities.
func canMapUncachedFiles() bool { return kernel.AtLeast(6, 6) }

func mount(backing, mountpoint string, canBypassCache bool) (*Layer, error) {
	nodes, err := newNodeTable(backing)
	if err != nil {
		return nil, err
	}
	device, err := mountDevice(mountpoint)
	if err != nil {
		nodes.close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	l := &Layer{fs: newFileSystem(ctx, nodes, canBypassCache), mountpoint: mountpoint, stop: stop, stopped: make(chan struct{})}
	if err := l.serve(device); err != nil {
		stop()
		nodes.close()
		return nil, errors.Join(err, unix.Unmount(mountpoint, unix.MNT_DETACH))
	}
	return l, nil
}

// mountDevice does not leave mounting to go-fuse, whose descriptor would pass to
// child processes and keep the connection alive after the server has died.
func mountDevice(mountpoint string) (int, error) {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("open /dev/fuse: %w", err)
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions,max_read=%d",
		device, unix.S_IFDIR, maxRequestBytes)
	if err := unix.Mount("volume", mountpoint, "fuse", unix.MS_NODEV, options); err != nil {
		closeFD(device)
		return 0, err
	}
	return device, nil
}

// serve takes over the device's descriptor.
func (l *Layer) serve(device int) (err error) {
	if l.pin, err = unix.Open(l.mountpoint, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		closeFD(device)
		return err
	}
	server, err := fuse.NewServer(l.fs, fmt.Sprintf("/dev/fd/%d", device), &fuse.MountOptions{
		MaxWrite:             maxRequestBytes,
		MaxBackground:        maxBackground,
		EnableLocks:          true,
		EnableAcl:            true,
		IDMappedMount:        true, // for pods with hostUsers: false
		ExtraCapabilities:    capabilities,
		DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		// A cached read must be one that its caller can interrupt.
		SyncRead: !l.fs.files.canBypassCache,
		// A pod decides how often go-fuse has something to say, such as an unknown opcode.
		Logger:       log.New(io.Discard, "", 0),
		PanicHandler: reportPanic,
	})
	if err != nil {
		closeFD(l.pin)
		return err
	}
	l.fs.server = server
	l.widenReadAhead()
	go func() {
		server.Serve()
		l.stop()
		l.fs.files.close()
		l.fs.nodes.close()
		close(l.stopped)
	}()
	return nil
}

// widenReadAhead lets one request fill more of the cache than the 128 KiB that the
// protocol can ask for. Where that is not allowed, reads are only slower.
func (l *Layer) widenReadAhead() {
	var stat unix.Statx_t
	if unix.Statx(l.pin, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat) == nil {
		setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", stat.Dev_major, stat.Dev_minor)
		_ = os.WriteFile(setting, []byte("512"), 0)
	}
}

// SetHook puts a hook in force for every later operation, on open files too, and
// drops what the kernel has cached. With nil the layer is idle. Call it again
// whenever the hook's answers change.
func (l *Layer) SetHook(hook faults.FileHook) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Stale() {
		return
	}
	next := &hook
	if hook == nil {
		next = nil
	}
	// Under a hook none are cached, and dropping them would make the kernel ignore
	// an answer on its way from beforeRead.
	if wasIdle := l.fs.hook.Swap(next) == nil; wasIdle {
		l.fs.dropAllAttributes()
	}
	l.dropOpenFilesPages()
}

// Stale reports whether the connection has ended.
func (l *Layer) Stale() bool { return l.fs.ctx.Err() != nil }

// Abort ends the connection as the server's death would: the mount and its binds
// stay, and answer ENOTCONN. It lets go of the backing filesystem.
func (l *Layer) Abort() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.abort()
}

func (l *Layer) abort() error {
	if !l.Stale() {
		l.fs.ending.Store(true)
		l.fs.dropAllAttributes()
		// A forced unmount aborts the connection first, and then finds the pin in its way.
		if err := unix.Unmount(fdPath(l.pin), unix.MNT_FORCE); err != nil && !errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("abort the file layer at %s: %w", l.mountpoint, err)
		}
		l.stop()
	}
	<-l.stopped
	l.helpers.Wait()
	return nil
}

// Close aborts the connection and unmounts the layer. When it returns, the layer
// holds nothing open on the backing filesystem.
func (l *Layer) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	if err := l.abort(); err != nil {
		return err
	}
	if err := unix.Unmount(fdPath(l.pin), unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount the file layer at %s: %w", l.mountpoint, err)
	}
	l.closed = true
	return unix.Close(l.pin)
}
