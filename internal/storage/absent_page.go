package storage

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/thread"
)

// absentPage returns a page of memory whose first use blocks. The file turns readable
// when that happens, and closing it ends the wait. Kernels for laptops and small
// nodes often lack userfaultfd, and nearly all have FUSE.
func absentPage() (page []byte, faults *os.File, err error) {
	page, faults, err = userfaultPage()
	if err == nil {
		return page, faults, nil
	}
	page, faults, fuseErr := unservedPage()
	if fuseErr != nil {
		return nil, nil, fmt.Errorf("copying a volume in use needs the kernel's userfaultfd (%w) or FUSE (%w)", err, fuseErr)
	}
	return page, faults, nil
}

func userfaultPage() ([]byte, *os.File, error) {
	const api, handshake, register, missing = 0xaa, 0xc018aa3f, 0xc020aa00, 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC|unix.O_NONBLOCK, 0, 0)
	if errno != 0 {
		return nil, nil, errno
	}
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(int(fd)))
	}
	if err = ioctl(int(fd), handshake, unsafe.Pointer(&[3]uint64{api})); err == nil {
		err = ioctl(int(fd), register, unsafe.Pointer(&[4]uint64{uint64(uintptr(unsafe.Pointer(&page[0]))), uint64(len(page)), missing}))
	}
	if err != nil {
		return nil, nil, errors.Join(err, unix.Munmap(page), unix.Close(int(fd)))
	}
	return page, os.NewFile(fd, "userfaultfd"), nil
}

// unservedPage maps a FUSE file that is mounted nowhere, and then stops serving it.
// The request to read the page is never even taken from /dev/fuse, so a signal
// can still end the thread that waits for it.
func unservedPage() (page []byte, _ *os.File, err error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	mount, err := mountOneFile(fd)
	if err != nil {
		return nil, nil, errors.Join(err, unix.Close(fd))
	}
	defer unix.Close(mount)
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	served := make(chan error)
	go func() { served <- serveOpen(device) }()

	err = thread.Run(func() (err error) {
		// A thread that is killed while it awaits an answer goes on waiting until
		// /dev/fuse is closed. So this one must not be among those that hold it open.
		if err := unix.Unshare(unix.CLONE_FILES); err != nil {
			return err
		}
		unix.Close(fd)
		page, err = mapFile("/proc/self/fd/" + strconv.Itoa(mount))
		return err
	})
	_ = device.SetReadDeadline(time.Now()) // It fails only if serveOpen has given up, and closed the device.
	if err := errors.Join(err, <-served); err != nil {
		device.Close()
		return nil, nil, err
	}
	return page, device, device.SetReadDeadline(time.Time{})
}

// mountOneFile returns a mount whose root is a regular file.
func mountOneFile(device int) (int, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, err
	}
	defer unix.Close(config)
	for key, value := range map[string]string{
		"fd": strconv.Itoa(device), "rootmode": strconv.FormatInt(unix.S_IFREG, 8), "user_id": "0", "group_id": "0",
	} {
		if err := unix.FsconfigSetString(config, key, value); err != nil {
			return 0, err
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
}

func mapFile(path string) ([]byte, error) {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(file)
	if err := unix.Fstat(file, &unix.Stat_t{}); err != nil { // The kernel learns the size from this.
		return nil, err
	}
	return unix.Mmap(file, 0, os.Getpagesize(), unix.PROT_READ, unix.MAP_PRIVATE)
}

// serveOpen answers as much of the FUSE protocol as mapFile needs, until the device's
// deadline. go-fuse's server would also take the read that must stay unanswered.
func serveOpen(device *os.File) error {
	const opGetattr, opOpen, opInit, forever = 3, 14, 26, 1 << 30
	request := make([]byte, 64<<10)
	for {
		var in fuse.InHeader
		_, err := device.Read(request)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return nil
		}
		if err == nil {
			_, err = binary.Decode(request, binary.NativeEndian, &in)
		}
		if err == nil {
			switch in.Opcode {
			case opInit:
				err = answer(device, in, 0, fuse.InitOut{Major: 7, Minor: 31, MaxReadAhead: 4096, Flags: fuse.CAP_ASYNC_READ, MaxWrite: 4096})
			case opGetattr:
				file := fuse.Attr{Ino: 1, Size: uint64(os.Getpagesize()), Mode: unix.S_IFREG | 0o400, Nlink: 1}
				err = answer(device, in, 0, fuse.AttrOut{AttrValid: forever, Attr: file})
			case opOpen:
				err = answer(device, in, 0, fuse.OpenOut{})
			default:
				err = answer(device, in, unix.ENOSYS, struct{}{})
			}
		}
		if err != nil {
			return errors.Join(err, device.Close()) // Which fails the call that awaits an answer.
		}
	}
}

func answer[Body any](device *os.File, to fuse.InHeader, errno unix.Errno, body Body) error {
	message := struct {
		fuse.OutHeader
		Body Body
	}{Body: body}
	message.OutHeader = fuse.OutHeader{Length: uint32(binary.Size(message)), Status: -int32(errno), Unique: to.Unique}
	return binary.Write(device, binary.NativeEndian, message)
}
