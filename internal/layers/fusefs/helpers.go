//go:build linux

package fusefs

import (
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/process"
)

// Dropping pages or names can wait for the layer's own answers, so short-lived
// helper processes do it. The package's comment says why no thread of ours may.

// The first arguments of process.Subcommand that must lead to DropPages and to
// DropNames. The second is the mount point.
const (
	DropPagesVerb = "drop-pages"
	DropNamesVerb = "drop-names"
)

// runDropPages learns the helper's thread before it sends the nodes' IDs, so that
// no rule strikes the helper's first call.
func (l *Layer) runDropPages(ids []uint64) error {
	helper := process.Command(DropPagesVerb, l.mountPoint)
	input, inputErr := helper.StdinPipe()
	output, outputErr := helper.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return err
	}
	if err := helper.Start(); err != nil {
		return err
	}
	var thread uint32
	err := gob.NewDecoder(output).Decode(&thread)
	if err == nil {
		l.fs.helperIDs.Store(thread, struct{}{})
		defer l.fs.helperIDs.Delete(thread)
		err = gob.NewEncoder(input).Encode(ids)
	}
	return errors.Join(err, input.Close(), helper.Wait())
}

func (fs *fileSystem) isHelper(caller *fuse.InHeader) bool {
	_, is := fs.helperIDs.Load(caller.Pid)
	return is
}

// DropPages is the work of a helper process. It opens each node that the layer
// names through the mount, at which the kernel drops its pages.
func DropPages(mountPoint string) error {
	const handleType = 0x81 // FILEID_INO64_GEN: a node's upper half, lower half and generation
	runtime.LockOSThread()
	if err := gob.NewEncoder(os.Stdout).Encode(uint32(unix.Gettid())); err != nil {
		return err
	}
	var ids []uint64
	if err := gob.NewDecoder(os.Stdin).Decode(&ids); err != nil {
		return err
	}
	root, err := unix.Open(mountPoint, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("open %s: %w", mountPoint, err)
	}
	for _, id := range ids {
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

// DropNames is the work of a helper process. It remounts the layer with no change,
// at which the kernel forgets every name that is not in use.
func DropNames(mountPoint string) error {
	config, err := unix.Fspick(unix.AT_FDCWD, mountPoint, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
	if err == nil {
		err = unix.FsconfigReconfigure(config)
	}
	if err != nil {
		return fmt.Errorf("remount %s: %w", mountPoint, err)
	}
	return nil
}
