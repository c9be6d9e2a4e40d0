package storage

import (
	"context"
	"errors"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/internal/storage/superblock"
)

// prepareExt4 does what can only be done before the filesystem is mounted.
func (v *Volume) prepareExt4(ctx context.Context) error {
	condition := v.ext4Condition()
	if condition == notExt4 {
		return nil
	}
	if v.State().needsGrowing() {
		err := v.growUnmounted(ctx)
		if !errors.Is(err, ErrExhausted) {
			return err
		}
		v.warnUngrown(err)
	}
	if condition == ext4HasErrors || v.State().Checking {
		return v.Check(ctx)
	}
	return nil
}

type ext4Condition int

const (
	notExt4 ext4Condition = iota
	ext4Clean
	ext4HasErrors
)

// ext4Condition reads the superblock. Without one, fsck would go looking for a
// backup and rewrite the disk from it, which is for its owner to decide.
func (v *Volume) ext4Condition() ext4Condition {
	super, err := superblock.ReadExt4(v.ReadImage)
	switch {
	case err != nil || !super.Valid():
		return notExt4
	case super.HasErrors():
		return ext4HasErrors
	}
	return ext4Clean
}

// Check repairs what is safe to repair in an unmounted ext4 filesystem.
func (v *Volume) Check(ctx context.Context) error { return v.fsck(ctx, "-p") }

// fsck runs e2fsck so that killing it does no harm. It writes the superblock a
// few bytes at a time and the checksum last, so one that was cut short may have
// left a sound superblock that nothing will open.
func (v *Volume) fsck(ctx context.Context, flags string) error {
	device, err := v.needDevice()
	if err != nil {
		return err
	}
	if v.State().Checking {
		super, err := superblock.ReadExt4(v.Peek)
		if err != nil {
			return err
		}
		super.Seal()
		if err := v.Patch(superblock.Ext4Offset, super); err != nil {
			return err
		}
		flags = "-fp"
	}
	setChecking := func(on bool) error { return v.update(journal.SurvivesPowerLoss, func(s *State) { s.Checking = on }) }
	if err := setChecking(true); err != nil {
		return err
	}
	err = e2fsck(ctx, device.Path(), flags)
	return errors.Join(err, setChecking(false))
}

var errUncorrected = errors.New("the filesystem is damaged")

// e2fsck checks an unmounted ext4 filesystem. Its error is worded as those of
// other drivers are.
func e2fsck(ctx context.Context, device, flags string) error {
	const corrected, uncorrected = 1, 4
	exitStatus, err := run(ctx, "e2fsck", flags, device)
	var failure *programError
	switch {
	case exitStatus == corrected:
		return nil
	case exitStatus > 0 && exitStatus&uncorrected != 0 && errors.As(err, &failure):
		return failf(errUncorrected, "'fsck' found errors on device %s but could not correct them: %s", device, failure.output)
	}
	return err
}
