package loop

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A device that has shrunk answers a read with the end of the file, and a write with
// ENOSPC. A filesystem makes EIO of both, but a program on the raw device would take
// the first for success. So that program gets a cover: a second device on top of the
// first, its base. When the base shrinks, the cover keeps its size and gives EIO.

// coverTag is a cover's name for its file. It tells a cover from kubelet's device.
const coverTag = "cover"

// Covered reports whether the device is a cover.
func (d *Device) Covered() bool { return d.base != nil }

// Cover puts a pinned cover on the device. The result stands for both from then on.
func (d *Device) Cover() (*Device, error) {
	// Direct I/O keeps a second cache from hiding the base's failure.
	mode, flags := os.O_RDWR, uint32(unix.LO_FLAGS_DIRECT_IO)
	if d.ReadOnly {
		mode, flags = os.O_RDONLY, flags|unix.LO_FLAGS_READ_ONLY
	}
	backing, err := openNode(d.number, mode|unix.O_DIRECT)
	if err != nil {
		return nil, err
	}
	defer backing.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd()), Info: unix.LoopInfo64{Flags: flags}}
	copy(config.Info.File_name[:], coverTag)
	cover, err := configure(d.Path(), &config)
	if err != nil {
		return nil, err
	}
	cover.base = d
	return cover, nil
}

// possibleCovers lists the attached devices by the last part of their file's path,
// which for a cover is the name of its base.
func possibleCovers() map[string][]int {
	byName := map[string][]int{}
	for _, a := range Attached() {
		// The node may have gone with the container in whose /dev it was.
		name := filepath.Base(strings.TrimSuffix(a.BackingFile, " (deleted)"))
		byName[name] = append(byName[name], a.number)
	}
	return byName
}

// findCover returns the device's cover if that is among the candidates, and otherwise the device.
func (d *Device) findCover(candidates []int) *Device {
	for _, number := range candidates {
		cover, err := open(number)
		if err != nil {
			continue // It has just cleared itself.
		}
		if cover.backing.Tag == coverTag && cover.isOn(d) {
			cover.base = d
			return cover
		}
		cover.Close()
	}
	return d
}

func (d *Device) detachCovered() (*Device, error) {
	remaining, err := d.detach()
	if remaining != nil {
		remaining.base = d.base
		return remaining, err
	}
	// The flag would pass to the device's next user.
	if err := d.base.RefuseWrites(false); err != nil {
		return d.base, err
	}
	return d.base.Detach()
}

// limitBase also makes the base read-only while it is limited, since the cover
// would pass ENOSPC on, and makes EIO of EPERM.
func (d *Device) limitBase(bytes int64) error {
	if bytes != 0 {
		return errors.Join(d.base.RefuseWrites(true), d.base.SetLimit(bytes))
	}
	return errors.Join(d.base.SetLimit(0), d.base.RefuseWrites(false), d.resize())
}

// resizeCovered leaves the cover as it is while the base is limited, or it would shrink too.
func (d *Device) resizeCovered() error {
	if err := d.base.Resize(); err != nil {
		return err
	}
	if limited, err := d.Limited(); limited || err != nil {
		return err
	}
	return d.resize()
}
