package storage

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
)

// Expand grows the volume's image and device, and returns its size. The
// filesystem follows in GrowFilesystem, or when it is next mounted.
func (v *Volume) Expand(want SizeRange) (int64, error) {
	size, err := want.pick(v.Size())
	if err != nil {
		return 0, err
	}
	if size <= v.Size() {
		if !want.holds(v.Size()) {
			return 0, failf(ErrOutOfRange, "volume %s is already %s, and cannot shrink", v.id, sizeText(v.Size()))
		}
		return v.Size(), nil
	}
	if err := v.store.NeedRoom(0); err != nil {
		return 0, err
	}
	if err := v.withImage(func(image *os.File) error {
		// An attempt that was cut short may have made it larger still.
		if info, err := image.Stat(); err != nil || info.Size() >= size {
			return err
		}
		if err := image.Truncate(size); err != nil {
			return err
		}
		return image.Sync()
	}); err != nil {
		return 0, err
	}
	for _, device := range v.devices() {
		if err := device.Resize(); err != nil {
			return 0, err
		}
	}
	return size, v.update(journal.SurvivesPowerLoss, func(s *State) { s.Size = size })
}

func (c Content) needsGrowing() bool { return c.Filesystem != "" && c.FilesystemSize < c.Size }

// GrowFilesystem makes a staged filesystem fill its device.
func (v *Volume) GrowFilesystem(ctx context.Context) error {
	state := v.State()
	switch {
	case state.Block || !state.needsGrowing() || !v.Staged():
		return nil
	case state.Filesystem == Ext4 && len(state.Targets) == 0:
		return v.remount(ctx)
	}
	return v.growMounted(ctx)
}

func (v *Volume) growMounted(ctx context.Context) error {
	state := v.State()
	program, argument := "xfs_growfs", state.Staging
	if state.Filesystem == Ext4 {
		program, argument = "resize2fs", v.Device()
	}
	if _, err := run(ctx, program, argument); err != nil {
		if state.Filesystem == Ext4 {
			return failf(ErrWrongState, "ext4 could not be grown while in use, which needs CAP_SYS_RESOURCE; "+
				"it will grow when the pod is replaced: %w", err)
		}
		return fmt.Errorf("growing the filesystem: %w", err)
	}
	return v.markGrown()
}

// growUnmounted grows a copy and then swaps it in, since a resize2fs that is
// killed with the driver can leave the filesystem beyond repair.
func (v *Volume) growUnmounted(ctx context.Context) error {
	if err := v.fsck(ctx, "-fp"); err != nil {
		return err
	}
	grown, err := newImage(v.store.path(scratchDir, string(v.id)), v.Size())
	if err != nil {
		return err
	}
	defer grown.discard() // Which does nothing once it is renamed.
	if err := v.releaseDevice(); err != nil {
		return err
	}
	if err := copyTogether([]*Volume{v}, []*os.File{grown.File}, nil); err != nil {
		return err
	}
	if _, err := run(ctx, "resize2fs", grown.Name()); err != nil {
		return fmt.Errorf("growing the filesystem: %w", err)
	}
	// resize2fs cuts a file to the part that it can use.
	if err := errors.Join(grown.Truncate(v.Size()), grown.Sync()); err != nil {
		return err
	}
	if err := os.Rename(grown.Name(), v.imagePath()); err != nil {
		return err
	}
	if err := journal.SyncDir(v.store.path(volumesDir)); err != nil {
		return err
	}
	return v.markGrown()
}

func (v *Volume) markGrown() error {
	return v.update(journal.SurvivesPowerLoss, func(s *State) { s.FilesystemSize = s.Size })
}
