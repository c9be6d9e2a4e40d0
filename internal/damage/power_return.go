package damage

import (
	"context"
	"errors"
	"time"

	"github.com/faultcsi/faultcsi/internal/damage/processes"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// closingTime is how long the driver waits for processes that nothing has killed.
const closingTime = 200 * time.Millisecond

var errStillOpen = errors.New("the power is off: the volume comes back once no process has it open")

func (v *volume) RestorePower(ctx context.Context) error {
	v.power.mu.Lock()
	defer v.power.mu.Unlock()
	for v.outage().Phase != storage.Powered {
		if err := v.advance(ctx); err != nil {
			v.power.failure.Store(&err)
			return err
		}
	}
	v.power.failure.Store(nil)
	return nil
}

// advance takes an outage to its next phase.
func (v *volume) advance(ctx context.Context) error {
	// Faults that held the old mounts make their damage again on the new ones.
	for _, target := range v.Targets() {
		v.holds.release(target, everyone)
	}
	switch v.outage().Phase {
	case storage.Cutting:
		return killAndStop(v)
	case storage.Off:
		if err := v.vacate(); err != nil {
			return err
		}
		return v.enter(storage.Returning)
	}
	if err := v.comeBack(ctx); err != nil {
		return err
	}
	return v.stored.EditOutage(func(o *storage.Outage) { *o = storage.Outage{ID: o.ID} })
}

// hasFilesystem reports whether there is one to take away and bring back. There is not
// after a reboot, or if the volume has been unstaged since the cut.
func (v *volume) hasFilesystem() bool {
	state := v.stored.State()
	return !state.Block && state.Staging != "" && (v.Staged() || len(state.Targets) > 0)
}

// vacate succeeds once nothing from before the cut can reach the disk any more.
func (v *volume) vacate() error {
	// A process that lives on would take a disk that came back for one that had lost nothing.
	if !v.power.InCluster && !poll.Within(closingTime, v.isClosed) {
		return errStillOpen
	}
	var err error
	if v.hasFilesystem() {
		err = v.unmountEverywhere()
	} else if !poll.Within(poll.Briefly, func() bool { return v.containersAreGone() && v.isClosed() }) {
		err = errStillOpen
	}
	if err != nil || !v.stored.HasDiskLayer() {
		return err
	}
	return v.stored.ForgetDeviceCaches()
}

// isClosed leaves out the files of a layer's own process, which ends with the outage.
func (v *volume) isClosed() bool {
	id := v.identity()
	id.Filesystems = id.Filesystems[max(len(id.Filesystems)-1, 0):]
	holders, err := processes.Holding(id)
	return err == nil && len(holders) == 0
}

// containersAreGone kills any that have started since the cut, or were starting at it.
func (v *volume) containersAreGone() bool {
	killed, err := processes.KillContainers(v.identity())
	return err == nil && killed == 0
}

func (v *volume) unmountEverywhere() error {
	if err := v.stored.BlockTargets(); err != nil {
		return err
	}
	// A container that is on a file layer can be recognised only while that is mounted.
	if _, err := processes.KillContainers(v.identity()); err != nil {
		return err
	}
	if err := v.stored.BlockStaging(); err != nil {
		return err
	}
	if !poll.Within(poll.Briefly, func() bool { return !v.stored.DeviceIsHeld() }) {
		return errStillOpen
	}
	return nil
}

// comeBack lets the filesystem recover with no fault in its way.
func (v *volume) comeBack(ctx context.Context) error {
	if err := errors.Join(v.powerDisk(false), v.SetDeviceFailed(false)); err != nil {
		return err
	}
	if v.hasFilesystem() {
		// With no pod to wait for it, the next publish can try again, and tell kubelet what is wrong.
		if err := v.stored.Unblock(ctx); err != nil && len(v.Targets()) > 0 {
			return err
		}
	}
	return v.powerDisk(true)
}

func (v *volume) powerDisk(ruled bool) error {
	if !v.stored.HasDiskLayer() {
		return nil
	}
	return v.power.Disks.PowerOn(v.stored.DiskLayerPath(), ruled)
}
