package loop

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

func name(number int) string { return "loop" + strconv.Itoa(number) }

func nodePath(number int) string { return "/dev/" + name(number) }

// openNode opens a device, first making its node if need be: a container's
// /dev is a snapshot, and lacks the devices that came later.
func openNode(number, flags int) (*os.File, error) {
	path := nodePath(number)
	file, err := os.OpenFile(path, flags, 0)
	if errors.Is(err, os.ErrNotExist) {
		if err = makeNodes(number, number); err == nil {
			file, err = os.OpenFile(path, flags, 0)
		}
	}
	return file, err
}

func makeNodes(first, last int) error {
	const major = 7
	// Each device takes one minor number, and one more for each partition.
	text, err := os.ReadFile("/sys/module/loop/parameters/max_part")
	if err != nil {
		return err
	}
	partitions, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return err
	}
	for number := first; number <= last; number++ {
		path := nodePath(number)
		err := unix.Mknod(path, unix.S_IFBLK|0o660, int(unix.Mkdev(major, uint32(number*(partitions+1)))))
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return &os.PathError{Op: "mknod", Path: path, Err: err}
		}
	}
	return nil
}

// MakeSpareNodes prepares /dev for a program that takes the next free device
// without making its node, as kubelet does for each raw block volume.
func MakeSpareNodes() error {
	const spares = 64
	free, err := nextFree()
	if err != nil {
		return err
	}
	return makeNodes(0, free+spares)
}
