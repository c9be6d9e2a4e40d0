//go:build linux

package fusefs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// TurnReadOnly makes every later change fail with EROFS, on open files too, for as
// long as the layer lasts. The kernel would not remount it so while it has writers.
func (l *Layer) TurnReadOnly() { l.fs.readOnly.Store(true) }

// writeGate stands before each request that would change the filesystem.
type writeGate struct{ *fileSystem }

func (g writeGate) pass(change func() fuse.Status) fuse.Status {
	if g.readOnly.Load() {
		return fuse.EROFS
	}
	return change()
}

func (g writeGate) Open(interrupt <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	open := func() fuse.Status { return g.fileSystem.Open(interrupt, in, out) }
	if in.Flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDONLY {
		return open()
	}
	return g.pass(open)
}

func (g writeGate) Write(interrupt <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	if g.readOnly.Load() {
		return 0, fuse.EROFS
	}
	return g.fileSystem.Write(interrupt, in, data)
}

func (g writeGate) Fallocate(interrupt <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Fallocate(interrupt, in) })
}

func (g writeGate) SetAttr(interrupt <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.SetAttr(interrupt, in, out) })
}

func (g writeGate) SetXAttr(interrupt <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.SetXAttr(interrupt, in, name, value) })
}

func (g writeGate) RemoveXAttr(interrupt <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.RemoveXAttr(interrupt, in, name) })
}

func (g writeGate) Create(interrupt <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Create(interrupt, in, name, out) })
}

func (g writeGate) Tmpfile(interrupt <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Tmpfile(interrupt, in, out) })
}

func (g writeGate) Mkdir(interrupt <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Mkdir(interrupt, in, name, out) })
}

func (g writeGate) Mknod(interrupt <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Mknod(interrupt, in, name, out) })
}

func (g writeGate) Symlink(interrupt <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Symlink(interrupt, in, target, name, out) })
}

func (g writeGate) Link(interrupt <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Link(interrupt, in, name, out) })
}

func (g writeGate) Unlink(interrupt <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Unlink(interrupt, in, name) })
}

func (g writeGate) Rmdir(interrupt <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Rmdir(interrupt, in, name) })
}

func (g writeGate) Rename(interrupt <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	return g.pass(func() fuse.Status { return g.fileSystem.Rename(interrupt, in, oldName, newName) })
}
