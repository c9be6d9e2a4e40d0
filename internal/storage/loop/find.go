package loop

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Attachment is one of the machine's attached devices.
type Attachment struct {
	// BackingFile is the path as whoever attached it saw it. It describes the
	// device, and does not identify it.
	BackingFile string
	number      int
}

// Path returns the device's node.
func (a Attachment) Path() string { return nodePath(a.number) }

// Attached lists the machine's attached devices.
func Attached() []Attachment {
	dirs, _ := filepath.Glob("/sys/block/loop*") // It fails only on a bad pattern.
	var attached []Attachment
	for _, dir := range dirs {
		number, err := strconv.Atoi(strings.TrimPrefix(dir, "/sys/block/loop"))
		if backing := backingPath(number); err == nil && backing != "" {
			attached = append(attached, Attachment{backing, number})
		}
	}
	return attached
}

// each visits the attached devices, passing over one that goes away or whose
// file is dead. Most belong to others, whose troubles must not become ours.
func each(visit func(number int, backing string) error) error {
	for _, a := range Attached() {
		if err := visit(a.number, a.BackingFile); err != nil && !errors.Is(err, unix.ENXIO) && !errors.Is(err, errNoStatus) {
			return err
		}
	}
	return nil
}

// backingPath is empty for a free device.
func backingPath(number int) string {
	text, _ := os.ReadFile("/sys/block/" + name(number) + "/loop/backing_file")
	return strings.TrimSuffix(string(text), "\n")
}

// Find returns the devices that are attached to the given files, by file. It
// opens only those whose backing file has one of their names.
func Find(paths []string) (map[string][]*Device, error) {
	byName := map[string]string{}
	for _, path := range paths {
		byName[filepath.Base(path)] = path
	}
	found := map[string][]*Device{}
	err := each(func(number int, backing string) error {
		path, wanted := byName[filepath.Base(backing)]
		if !wanted {
			return nil
		}
		device, err := open(number)
		if err != nil {
			return err
		}
		if id, err := identify(path); err != nil || !id.is(device.backing) {
			return device.Close()
		}
		found[path] = append(found[path], device)
		return nil
	})
	return found, err
}

// Stacked returns the devices that are backed by this one, as kubelet's are.
func (d *Device) Stacked() ([]*Device, error) {
	var self unix.Stat_t
	if err := unix.Fstat(int(d.file.Fd()), &self); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	var stacked []*Device
	err := each(func(number int, _ string) error {
		other, err := open(number)
		if err != nil {
			return err
		}
		if info, err := unix.IoctlLoopGetStatus64(int(other.file.Fd())); err != nil || info.Rdevice != self.Rdev {
			return other.Close()
		}
		stacked = append(stacked, other)
		return nil
	})
	return stacked, err
}
