// Package loop attaches files to loop devices.
//
// Loop devices belong to the whole machine, and their numbers are reused. A
// device is therefore known only by an open descriptor, or found again by its
// backing file's device and inode.
package loop

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/poll"
)

const controlPath = "/dev/loop-control"

// ErrBusy means that something else has the device mounted or open.
var ErrBusy = errors.New("the loop device is in use")

// errNoStatus means that a device has just been freed, or that its file is on a
// filesystem that has died.
var errNoStatus = errors.New("the loop device cannot say what it is attached to")

// allocation keeps this process from racing itself for a free device.
var allocation sync.Mutex

// Device is an attached loop device, held open. Unless it is pinned, the kernel
// detaches it when the last user lets go, so a killed driver leaks nothing.
type Device struct {
	file     *os.File
	number   int
	backing  fileID
	ReadOnly bool
	// base is the device below a cover, and nil for any other device.
	base *Device
}

// fileID identifies a file whatever its path.
type fileID struct {
	Device, Inode uint64
	// Tag is the file's inode number and time of birth, or empty if that is not known.
	// It is left in the device's name for the file, since the device number that
	// overlayfs gives a file changes when it is mounted again.
	Tag string
}

// layeredPrefix starts the tag of a device from AttachThrough.
const layeredPrefix = "via "

// LayeredTag returns the name for its file by which a device from AttachThrough
// is known as an image's.
func LayeredTag(image string) (string, error) {
	id, err := identify(image)
	return id.layeredTag(), err
}

func (id fileID) layeredTag() string {
	return layeredPrefix + cmp.Or(id.Tag, fmt.Sprintf("inode %d on %d", id.Inode, id.Device))
}

// is reports whether a device's backing file is this one, or serves it.
func (id fileID) is(other fileID) bool {
	return other.Tag == id.layeredTag() || id.Inode == other.Inode && (id.Device == other.Device || id.Tag != "" && id.Tag == other.Tag)
}

// identify returns the identity of the file at a path.
func identify(path string) (fileID, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &stat); err != nil {
		return fileID{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	id := fileID{Device: unix.Mkdev(stat.Dev_major, stat.Dev_minor), Inode: stat.Ino}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Tag = fmt.Sprintf("inode %d of %d.%09d", stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
	}
	return id, nil
}

// Available says why this machine or container cannot make loop devices.
func Available() error {
	if _, err := os.ReadDir("/sys/block"); err != nil {
		return fmt.Errorf("the driver finds its loop devices through sysfs: %w", err)
	}
	_, err := nextFree()
	return err
}

func nextFree() (int, error) {
	control, err := os.OpenFile(controlPath, os.O_RDWR, 0)
	if err != nil {
		return 0, fmt.Errorf("no loop devices: the driver needs root, a privileged container and the loop module: %w", err)
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	return number, os.NewSyscallError("LOOP_CTL_GET_FREE", err)
}

// Attach gives a file a device.
func Attach(path string, readOnly bool) (*Device, error) {
	id, err := identify(path)
	if err != nil {
		return nil, err
	}
	return attach(path, id.Tag, 0, readOnly)
}

// AttachThrough gives an image a device whose requests go to another file of the
// same name, which serves the image. Find knows it as the image's all the same.
func AttachThrough(served, image string, readOnly bool) (*Device, error) {
	tag, err := LayeredTag(image)
	if err != nil {
		return nil, err
	}
	// Only with direct I/O do the device's requests overlap.
	return attach(served, tag, unix.LO_FLAGS_DIRECT_IO, readOnly)
}

func attach(path, tag string, flags uint32, readOnly bool) (*Device, error) {
	mode := os.O_RDWR
	if readOnly {
		mode, flags = os.O_RDONLY, flags|unix.LO_FLAGS_READ_ONLY
	}
	if flags&unix.LO_FLAGS_DIRECT_IO != 0 {
		mode |= unix.O_DIRECT
	}
	backing, err := os.OpenFile(path, mode, 0)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: flags | unix.LO_FLAGS_AUTOCLEAR}}
	copy(config.Info.File_name[:], tag)
	return configure(path, &config)
}

// configure gives a free device to the file at a path, which config holds open.
func configure(path string, config *unix.LoopConfig) (device *Device, err error) {
	poll.Within(poll.Briefly, func() bool {
		device, err = configureFree(config)
		// Another process may take or remove the device first.
		return !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) && !errors.Is(err, os.ErrNotExist)
	})
	if err != nil {
		return nil, fmt.Errorf("attaching %s: %w", path, err)
	}
	return device, nil
}

func configureFree(config *unix.LoopConfig) (*Device, error) {
	allocation.Lock()
	defer allocation.Unlock()
	number, err := nextFree()
	if err != nil {
		return nil, err
	}
	writer, err := openNode(number, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	if err := unix.IoctlLoopConfigure(int(writer.Fd()), config); err != nil {
		return nil, os.NewSyscallError("LOOP_CONFIGURE", err)
	}
	// This flag outlives whoever set it. A read-only attachment has its own.
	if err := refuseWrites(writer, false); err != nil {
		return nil, err
	}
	return open(number)
}

// open holds a device for reading only: some kernels will not mount one that
// is open for writing.
func open(number int) (*Device, error) {
	file, err := openNode(number, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	info, err := unix.IoctlLoopGetStatus64(int(file.Fd()))
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%w: %w", errNoStatus, os.NewSyscallError("LOOP_GET_STATUS64", err))
	}
	return &Device{
		file: file, number: number, backing: fileID{info.Device, info.Inode, unix.ByteSliceToString(info.File_name[:])},
		ReadOnly: info.Flags&unix.LO_FLAGS_READ_ONLY != 0,
	}, nil
}

// Path returns the device's node.
func (d *Device) Path() string { return d.file.Name() }

// Name returns the kernel's name for the device.
func (d *Device) Name() string { return name(d.number) }

// Layered reports whether the device is from AttachThrough.
func (d *Device) Layered() bool {
	if d.base != nil {
		return d.base.Layered()
	}
	return strings.HasPrefix(d.backing.Tag, layeredPrefix)
}

// Close lets go of the device, which stays if it is pinned or in use.
func (d *Device) Close() error {
	if d.base != nil {
		defer d.base.Close()
	}
	return d.file.Close()
}

// Detach frees the device. If something still has it open, the result is
// ErrBusy with a new handle, and the kernel frees it after the last user.
func (d *Device) Detach() (*Device, error) {
	if d.base != nil {
		return d.detachCovered()
	}
	return d.detach()
}

func (d *Device) detach() (*Device, error) {
	if err := unix.IoctlSetInt(int(d.file.Fd()), unix.LOOP_CLR_FD, 0); err != nil && !errors.Is(err, unix.ENXIO) {
		return d, os.NewSyscallError("LOOP_CLR_FD", err)
	}
	backing := backingPath(d.number)
	d.file.Close()
	if backing == "" || poll.Within(poll.Briefly, func() bool { return backingPath(d.number) != backing }) {
		return nil, nil
	}
	again, err := open(d.number)
	if err != nil {
		return nil, nil //nolint:nilerr // It was freed just now.
	}
	if again.backing != d.backing {
		return nil, again.Close()
	}
	return again, ErrBusy
}

// Hold takes the device for itself, as a mount does. It fails with ErrBusy while the device
// is mounted in any namespace.
func (d *Device) Hold() (*os.File, error) {
	var held *os.File
	var err error
	if !poll.Within(poll.Briefly, func() bool {
		held, err = os.OpenFile(d.Path(), os.O_RDONLY|os.O_EXCL, 0)
		return !errors.Is(err, unix.EBUSY)
	}) {
		return nil, ErrBusy
	}
	return held, err
}

// IsHeld reports whether Hold would have to wait.
func (d *Device) IsHeld() bool {
	held, err := os.OpenFile(d.Path(), os.O_RDONLY|os.O_EXCL, 0)
	if err == nil {
		held.Close()
	}
	return errors.Is(err, unix.EBUSY)
}

// SetPinned keeps the device attached even when nothing has it open, as a raw
// block volume needs: a bind mount of its node does not hold it.
func (d *Device) SetPinned(pinned bool) error {
	return d.change(func(info *unix.LoopInfo64) {
		if info.Flags |= unix.LO_FLAGS_AUTOCLEAR; pinned {
			info.Flags &^= unix.LO_FLAGS_AUTOCLEAR
		}
	})
}

// SetLimit hides all of the file past a number of bytes. Zero means no limit.
func (d *Device) SetLimit(bytes int64) error {
	if d.base != nil {
		return d.limitBase(bytes)
	}
	return d.change(func(info *unix.LoopInfo64) { info.Sizelimit = uint64(bytes) })
}

// Limited reports whether SetLimit is hiding part of the device.
func (d *Device) Limited() (bool, error) {
	if d.base != nil {
		return d.base.Limited()
	}
	info, err := unix.IoctlLoopGetStatus64(int(d.file.Fd()))
	return err == nil && info.Sizelimit != 0, os.NewSyscallError("LOOP_GET_STATUS64", err)
}

func (d *Device) change(edit func(*unix.LoopInfo64)) error {
	info, err := unix.IoctlLoopGetStatus64(int(d.file.Fd()))
	if err != nil {
		return os.NewSyscallError("LOOP_GET_STATUS64", err)
	}
	before := *info
	if edit(info); *info == before {
		return nil
	}
	return os.NewSyscallError("LOOP_SET_STATUS64", unix.IoctlLoopSetStatus64(int(d.file.Fd()), info))
}

// Resize makes the device as large as its file has become.
func (d *Device) Resize() error {
	if d.base != nil {
		return d.resizeCovered()
	}
	return d.resize()
}

func (d *Device) resize() error {
	return os.NewSyscallError("LOOP_SET_CAPACITY", unix.IoctlSetInt(int(d.file.Fd()), unix.LOOP_SET_CAPACITY, 0))
}

// Flush writes the device's cache to its file, and empties it.
func (d *Device) Flush() error {
	return os.NewSyscallError("BLKFLSBUF", unix.IoctlSetInt(int(d.file.Fd()), unix.BLKFLSBUF, 0))
}

// WatchWrites returns a function that reports whether the device may have been
// written to since this call.
func (d *Device) WatchWrites() (wasWritten func() bool) {
	const reads, writes, inFlight = 0, 4, 8
	// An empty answer stands for counters that are off, or a device that is busy.
	count := func() string {
		text, _ := os.ReadFile("/sys/block/" + d.Name() + "/stat")
		fields := strings.Fields(string(text))
		if len(fields) <= inFlight || fields[inFlight] != "0" || fields[reads] == "0" && fields[writes] == "0" {
			return ""
		}
		return fields[writes]
	}
	before := count()
	return func() bool { return before == "" || count() != before }
}
