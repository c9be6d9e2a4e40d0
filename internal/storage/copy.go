package storage

import (
	"errors"
	"os"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// copyTogether copies volumes as they all were at one instant, like disks after
// a power cut, but with all that was written before the call. It calls allPaused,
// unless nil, at that instant. The caller holds the volumes' locks.
func copyTogether(volumes []*Volume, copies []*os.File, allPaused func() error) (err error) {
	for _, v := range volumes {
		if v.device.Load() != nil {
			if err := v.store.checkPause(); err != nil {
				return err
			}
		}
		v.Sync()
		v.trim()
	}
	var stills []*still
	for i, v := range volumes {
		held, holdErr := v.holdStill()
		if holdErr != nil {
			return holdErr
		}
		defer func() { err = errors.Join(err, held.resume(), held.image.Close()) }()
		stills = append(stills, held)
		release, roomErr := v.store.reserveRoom(copies[i].Name(), totalLength(held.extents))
		if roomErr != nil {
			return roomErr
		}
		defer release()
	}
	if allPaused != nil {
		if err := allPaused(); err != nil {
			return err
		}
	}
	for i, held := range stills {
		if err := copyExtents(copies[i], held.image, held.extents); err != nil {
			return err
		}
	}
	return nil
}

// still is an image that cannot change, and where its data is.
type still struct {
	image   *os.File
	extents []Extent
	resume  func() error
}

func (v *Volume) holdStill() (*still, error) {
	image, err := os.OpenFile(v.imagePath(), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	held := &still{image: image, resume: func() error { return nil }}
	if device := v.device.Load(); device != nil {
		err = held.pause(device)
	} else {
		held.extents, err = dataExtents(image)
	}
	if err != nil {
		return nil, errors.Join(err, held.resume(), image.Close())
	}
	return held, nil
}

// pause lists the extents first, since a seek would wait for the pause's lock,
// and then adds any that were written in between.
func (s *still) pause(device *loop.Device) (err error) {
	wasWritten := device.WatchWrites()
	if s.extents, err = dataExtents(s.image); err != nil {
		return err
	}
	resume, err := pause(s.image)
	if err != nil {
		return err
	}
	if s.resume = resume; !wasWritten() {
		return nil
	}
	late, err := cachedExtents(s.image, s.extents)
	s.extents = append(s.extents, late...)
	return err
}
