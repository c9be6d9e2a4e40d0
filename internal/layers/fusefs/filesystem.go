//go:build linux

package fusefs

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// cacheTime is how long the kernel may trust a name, and an idle layer's attributes.
const cacheTime = time.Second

// fileSystem answers the kernel's requests. The kernel checks permissions and
// resolves links, so a request only ever names a known inode and one entry in it.
type fileSystem struct {
	fuse.RawFileSystem // answers ENOSYS, on which the kernel does without

	ctx       context.Context //nolint:containedctx // go-fuse's callbacks take none
	server    *fuse.Server
	nodes     *nodeTable
	files     *fileTable
	hook      atomic.Pointer[faults.FileHook]
	helperIDs sync.Map // of our own processes, which meet no hook
	// ending makes the kernel ask about every file, so that it learns of an abort.
	ending atomic.Bool
}

func newFileSystem(ctx context.Context, nodes *nodeTable, canBypassCache bool) *fileSystem {
	return &fileSystem{
		RawFileSystem: fuse.NewDefaultRawFileSystem(),
		ctx:           ctx,
		nodes:         nodes,
		files:         &fileTable{budget: nodes.budget, canBypassCache: canBypassCache, byID: map[uint64]*file{}},
	}
}

// operation is a request as the hook will hear of it.
type operation struct {
	op    faults.FileOp
	node  *node // the file that it acts on, if that exists
	entry entry // the name that it makes or removes, if any
	to    entry // where a rename takes that name
	size  int
	// These are as in faults.FileRequest.
	opens, bytesOnly bool
}

func (fs *fileSystem) describe(o operation) faults.FileRequest {
	paths := fs.nodes.paths(o.node, o.entry, o.to)
	return faults.FileRequest{Op: o.op, Path: paths[0], OtherPaths: paths[1:], Size: o.size, Opens: o.opens, BytesOnly: o.bytesOnly}
}

// ask consults the hook, which may block until the caller is interrupted.
func (fs *fileSystem) ask(interrupt <-chan struct{}, caller *fuse.InHeader, o operation) faults.FileEffect {
	hook := fs.hook.Load()
	if hook == nil || fs.isHelper(caller) {
		return faults.FileEffect{}
	}
	ctx, cancel := context.WithCancel(fs.ctx)
	defer cancel()
	defer context.AfterFunc(&fuse.Context{Cancel: interrupt}, cancel)()
	return (*hook).File(ctx, fs.describe(o))
}

// admit is ask for an operation that can only be delayed or refused.
func (fs *fileSystem) admit(interrupt <-chan struct{}, caller *fuse.InHeader, o operation) fuse.Status {
	return fuse.Status(fs.ask(interrupt, caller, o).Errno)
}

// attributeTime is zero under a hook, so that every stat and every read reaches it.
func (fs *fileSystem) attributeTime() time.Duration {
	if fs.hook.Load() != nil || fs.ending.Load() {
		return 0
	}
	return cacheTime
}

// with runs do on an O_PATH descriptor of a node. Such a descriptor opens
// nothing, so it is as safe on a device, FIFO or link as on a file.
func (fs *fileSystem) with(n *node, do func(fd int) error) fuse.Status {
	if n == fs.nodes.root {
		return status(do(fs.nodes.backing))
	}
	fd, err := fs.nodes.open(n, unix.O_PATH)
	if err != nil {
		return status(err)
	}
	defer closeFD(fd)
	return status(do(fd))
}

func status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fuse.Status(errno)
	}
	return fuse.EIO
}

// fdPath names the very inode that fd refers to. If that is a symbolic link, the
// kernel does not go on to follow it.
func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// closeFD drops the error: ext4 and XFS report failed writes at fsync, not here.
func closeFD(fd int) { _ = unix.Close(fd) }

func reportPanic(value any) fuse.Status {
	slog.Error("the file layer panicked", "panic", value, "stack", string(debug.Stack()))
	return fuse.EIO
}
