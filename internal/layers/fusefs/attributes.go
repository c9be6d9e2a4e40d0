//go:build linux

package fusefs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const permissionBits = 0o7777

func readAttributes(fd int, out *fuse.Attr) error {
	var stat syscall.Stat_t
	if err := syscall.Fstat(fd, &stat); err != nil {
		return err
	}
	out.FromStat(&stat)
	return nil
}

func (fs *fileSystem) GetAttr(interrupt <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := fs.nodes.get(in.NodeId)
	out.SetTimeout(fs.attributeTime(n))
	if in.Flags()&fuse.FUSE_GETATTR_FH != 0 {
		return fs.beforeRead(interrupt, in, out) // No stat comes with a handle.
	}
	effect := fs.ask(interrupt, &in.InHeader, operation{op: faults.OpStat, node: n})
	if effect.Errno != 0 {
		return fuse.Status(effect.Errno)
	}
	code := fs.with(n, func(fd int) error { return readAttributes(fd, &out.Attr) })
	falsify(&out.Attr, effect.Attributes)
	return code
}

func falsify(attr *fuse.Attr, lies faults.FileAttributes) {
	if lies.Size != nil {
		attr.Size = uint64(*lies.Size)
	}
	if lies.Mode != nil {
		attr.Mode = attr.Mode&^permissionBits | *lies.Mode&permissionBits
	}
	if lies.UID != nil {
		attr.Uid = *lies.UID
	}
	if lies.GID != nil {
		attr.Gid = *lies.GID
	}
	attr.SetTimes(nil, lies.Mtime, nil)
}

func (fs *fileSystem) SetAttr(interrupt <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := fs.nodes.get(in.NodeId)
	if op, ok := changeOp(in.Valid); ok {
		if code := fs.admit(interrupt, &in.InHeader, operation{op: op, node: n}); !code.Ok() {
			return code
		}
	}
	out.SetTimeout(fs.attributeTime(n))
	return fs.with(n, func(fd int) error {
		for _, change := range []func(int, *fuse.SetAttrIn) error{changeOwner, changeMode, changeSize, changeTimes} {
			if err := change(fd, in); err != nil {
				return err
			}
		}
		return readAttributes(fd, &out.Attr)
	})
}

func changeOp(valid uint32) (faults.FileOp, bool) {
	switch {
	case valid&(fuse.FATTR_UID|fuse.FATTR_GID) != 0:
		return faults.OpChown, true
	case valid&fuse.FATTR_SIZE != 0:
		return faults.OpWrite, true
	default:
		return faults.OpChmod, valid&fuse.FATTR_MODE != 0
	}
}

func changeOwner(fd int, in *fuse.SetAttrIn) error {
	uid, setUID := in.GetUID()
	gid, setGID := in.GetGID()
	if !setUID && !setGID {
		return nil
	}
	return unix.Fchownat(fd, "", int(int32(uid)), int(int32(gid)), unix.AT_EMPTY_PATH)
}

func changeMode(fd int, in *fuse.SetAttrIn) error {
	if mode, ok := in.GetMode(); ok {
		return unix.Chmod(fdPath(fd), mode)
	}
	return nil
}

func changeSize(fd int, in *fuse.SetAttrIn) error {
	size, ok := in.GetSize()
	if !ok {
		return nil
	}
	if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 {
		if _, err := clearSetID(fd); err != nil {
			return err
		}
	}
	return unix.Truncate(fdPath(fd), int64(size))
}

func changeTimes(fd int, in *fuse.SetAttrIn) error {
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	timespec := func(set, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		case in.Valid&set != 0:
			return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
		default:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, fdPath(fd), []unix.Timespec{
		timespec(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		timespec(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}, 0)
}

// clearSetID does what the backing filesystem would do if the unprivileged
// caller, and not this process, were changing the file's contents.
func clearSetID(fd int) (cleared bool, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return false, err
	}
	mode := stat.Mode &^ unix.S_ISUID
	if mode&unix.S_IXGRP != 0 {
		mode &^= unix.S_ISGID
	}
	if mode == stat.Mode {
		return false, nil
	}
	return true, unix.Chmod(fdPath(fd), mode&permissionBits)
}

func (fs *fileSystem) StatFs(interrupt <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	if code := fs.admit(interrupt, in, operation{op: faults.OpStatfs, node: fs.nodes.get(in.NodeId)}); !code.Ok() {
		return code
	}
	var stat syscall.Statfs_t
	err := syscall.Fstatfs(fs.nodes.backing, &stat)
	out.FromStatfsT(&stat)
	return status(err)
}

func (fs *fileSystem) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	return fs.fill(in, func(fd int) (int, error) { return unix.Getxattr(fdPath(fd), name, dest) })
}

func (fs *fileSystem) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return fs.fill(in, func(fd int) (int, error) { return unix.Listxattr(fdPath(fd), dest) })
}

// fill is with, for a call that fills a buffer and returns its length.
func (fs *fileSystem) fill(in *fuse.InHeader, do func(fd int) (int, error)) (uint32, fuse.Status) {
	var size int
	code := fs.with(fs.nodes.get(in.NodeId), func(fd int) (err error) {
		size, err = do(fd)
		return err
	})
	return uint32(max(size, 0)), code
}

func (fs *fileSystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return fs.with(fs.nodes.get(in.NodeId), func(fd int) error { return unix.Setxattr(fdPath(fd), name, value, int(in.Flags)) })
}

func (fs *fileSystem) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.with(fs.nodes.get(in.NodeId), func(fd int) error { return unix.Removexattr(fdPath(fd), name) })
}

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	size, code := fs.fill(in, func(fd int) (int, error) { return unix.Readlinkat(fd, "", target) })
	return target[:size], code
}
