package damage

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// handle is the kernel's lasting name for an inode, as text. Unlike a path it is
// short, is the same for all of a file's links, survives a rename and holds in a
// copy of the volume. Unlike an inode's number it never comes to mean another file.
type handle string

// handleFormat is the handle's type and its bytes.
const handleFormat = "%d:%x"

// handleOf returns the handle of an open file.
func handleOf(fd int) (handle, error) {
	raw, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	if err != nil {
		return "", os.NewSyscallError("name_to_handle_at", err)
	}
	return handle(fmt.Sprintf(handleFormat, raw.Type(), raw.Bytes())), nil
}

// open opens the inode in the filesystem of root. One that has been deleted gives ESTALE.
func (h handle) open(root, flags int) (*os.File, error) {
	var kind int32
	var data []byte
	if _, err := fmt.Sscanf(string(h), handleFormat, &kind, &data); err != nil {
		return nil, fmt.Errorf("reading the file handle %q: %w", h, err)
	}
	fd, err := unix.OpenByHandleAt(root, unix.NewFileHandle(kind, data), flags|unix.O_NOATIME|unix.O_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "the file"), nil
}
