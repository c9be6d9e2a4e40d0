package damage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func (v *volume) OpenRoot() (*os.Root, error) {
	root, err := v.stored.Root()
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(root)
}

func (v *volume) HasDirectory(relative string) (bool, error) {
	err := v.withRoot(func(root int) error {
		fd, err := unix.Openat2(root, relative, &unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
		})
		if err != nil {
			return err
		}
		return unix.Close(fd)
	})
	for _, absent := range []error{unix.ENOENT, unix.ENOTDIR, unix.ELOOP, unix.EXDEV} {
		if errors.Is(err, absent) {
			return false, nil
		}
	}
	return err == nil, err
}
