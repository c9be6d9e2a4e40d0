// Package tree reads and removes directory trees that a pod controls.
//
// The pod may have planted links and pipes, mounted another volume or a directory
// of the node, nested directories to any depth, and may be moving things about.
// Nothing here follows a link, crosses a mount or opens a pipe, and a walk of any
// depth holds two descriptors.
package tree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Open opens a path below a directory, with no link or mount on the way. Only
// O_PATH and O_DIRECTORY keep it from opening a pipe.
func Open(parent int, relative string, flags uint64) (fd int, err error) {
	return open(parent, relative, flags, unix.RESOLVE_BENEATH)
}

// OpenDirectory is Open for a directory. Reading it changes no access time.
func OpenDirectory(parent int, relative string) (*os.File, error) {
	return openDirectory(parent, relative, unix.RESOLVE_BENEATH)
}

// OpenParent opens the directory that holds another, on the same mount.
func OpenParent(dir *os.File) (*os.File, error) { return openDirectory(int(dir.Fd()), "..", 0) }

func openDirectory(parent int, relative string, resolve uint64) (*os.File, error) {
	fd, err := open(parent, relative, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOATIME, resolve)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), relative), nil
}

func open(parent int, relative string, flags, resolve uint64) (int, error) {
	// NO_XDEV also stops at a bind mount of the same filesystem.
	how := unix.OpenHow{Flags: flags | unix.O_CLOEXEC, Resolve: resolve | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS}
	fd, err := unix.Openat2(parent, relative, &how)
	if err != nil {
		return fd, &os.PathError{Op: "open", Path: relative, Err: err}
	}
	return fd, nil
}

// IsAbsent reports whether an error of opening means that the tree itself has no
// such thing: the name is missing, of another type, a link or a mount.
func IsAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) || errors.Is(err, unix.EXDEV)
}

// List visits what a directory holds, a few entries at a time, until visit fails
// or ctx ends.
func List(ctx context.Context, dir *os.File, visit func(fs.DirEntry) error) error {
	const batch = 256
	for ctx.Err() == nil {
		entries, err := dir.ReadDir(batch)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) { // The latter once it has been removed.
			return nil
		}
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := visit(entry); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// RemoveAll removes a path and all below it. Where something is mounted it stops
// with EBUSY, and leaves what the mount holds untouched.
func RemoveAll(ctx context.Context, path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return ignoreMissing(err)
	}
	defer parent.Close()
	root, err := OpenDirectory(int(parent.Fd()), filepath.Base(path))
	if IsAbsent(err) {
		return ignoreMissing(os.Remove(path))
	}
	if err != nil {
		return err
	}
	defer root.Close()
	err = Walk(ctx, int(root.Fd()), func(entry Entry) error {
		flags := 0
		if entry.Type.IsDir() {
			flags = unix.AT_REMOVEDIR
		}
		if err := ignoreMissing(unix.Unlinkat(entry.Parent, entry.Name, flags)); err != nil {
			return &os.PathError{Op: "remove", Path: filepath.Join(path, entry.ShortPath()), Err: err}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return ignoreMissing(os.Remove(path))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
