package damage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/damage/processes"
	"github.com/faultcsi/faultcsi/internal/poll"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/mountpoint"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// A power cut has two halves. CutPower kills and stops, and needs no volume's lock, so
// that many volumes can die at one instant. RestorePower brings one volume back, under
// its lock. Each step is stored as the volume's storage.Outage, and is safe to repeat.

// closingTime is how long RestorePower waits for processes that nothing has killed.
const closingTime = 200 * time.Millisecond

var (
	errOff       = errors.New("the volume has not come back from a power cut yet")
	errStillOpen = errors.New("the power is off: the volume comes back once no process has it open")
)

// supply is a volume's part in power cuts.
type supply struct {
	// inCluster says that the volume's users are containers, which kubelet restarts.
	inCluster bool
	// mu is held through each half of a cut. It is taken after the volume's lock.
	mu sync.Mutex
	// failure is why the last attempt did not bring the volume back.
	failure atomic.Pointer[error]
}

func (v *volume) outage() storage.Outage { return v.stored.State().Outage }

func (v *volume) enter(phase storage.OutagePhase) error {
	return v.stored.EditOutage(func(o *storage.Outage) { o.Phase = phase })
}

func (v *volume) Outage() error {
	if v.outage().Phase == storage.Powered {
		return nil
	}
	return *cmp.Or(v.power.failure.Load(), &errOff)
}

func (v *volume) CanCut() error {
	switch {
	case v.Outage() != nil:
		return errOff
	case !v.Staged():
		return errors.New("the volume is not staged")
	case v.stored.State().Block:
		return errors.New("a raw block volume has no mounted filesystem")
	}
	if _, err := os.Stat(mountpoint.FUSEDevice); err != nil {
		return fmt.Errorf("a power cut needs the kernel module fuse: %w", err)
	}
	return nil
}

// CutPower implements faults.Node's method, for volumes that On has made.
func CutPower(cuts []faults.PowerCut) error {
	of := func(cut faults.PowerCut) *volume { return cut.Volume.(*volume) }
	cuts = slices.SortedFunc(slices.Values(cuts), func(a, b faults.PowerCut) int { return cmp.Compare(of(a).stored.ID(), of(b).stored.ID()) })
	var volumes []*volume
	var failures []error
	for _, cut := range cuts {
		v := of(cut)
		v.power.mu.Lock()
		defer v.power.mu.Unlock()
		if last := v.outage(); last.ID != cut.ID && last.Phase == storage.Powered {
			failures = append(failures, v.stored.EditOutage(func(o *storage.Outage) {
				*o = storage.Outage{ID: cut.ID, Phase: storage.Cutting, Keep: string(cut.Keep), Seed: cut.Seed}
			}))
		}
		if v.outage().Phase == storage.Cutting {
			volumes = append(volumes, v)
		}
	}
	return errors.Join(append(failures, killAndStop(volumes...))...)
}

// killAndStop kills first, since a process that has been sent SIGKILL can acknowledge
// nothing more, whatever its calls then return.
func killAndStop(volumes ...*volume) error {
	var inPods []processes.Volume
	for _, v := range volumes {
		inPods = append(inPods, v.identity())
	}
	if _, err := processes.KillContainers(inPods...); err != nil {
		return err
	}
	failures := make([]error, len(volumes))
	var stopping sync.WaitGroup
	for i, v := range volumes {
		stopping.Go(func() {
			if failures[i] = v.stop(); failures[i] == nil {
				failures[i] = v.enter(storage.Off)
			}
		})
	}
	stopping.Wait()
	return errors.Join(failures...)
}

// podOfTarget finds a pod's UID in kubelet's path for a filesystem, or for a raw block volume.
var podOfTarget = regexp.MustCompile(`/pods/([^/]+)/volumes/kubernetes\.io~csi/[^/]+/mount$|/volumeDevices/publish/[^/]+/([^/]+)$`)

// identity names no pod when there is no cluster, so that nothing is killed then.
func (v *volume) identity() (id processes.Volume) {
	block := v.stored.State().Block
	if !block {
		id.Filesystems = v.stored.Filesystems()
	}
	for _, target := range v.Targets() {
		if match := podOfTarget.FindStringSubmatch(target); match != nil && v.power.inCluster {
			id.Pods = append(id.Pods, match[1]+match[2])
		}
		if stat := (unix.Stat_t{}); block && unix.Stat(target, &stat) == nil {
			id.Devices = append(id.Devices, stat.Rdev)
		}
	}
	return id
}

// stop makes the filesystem forget all that was not synced.
func (v *volume) stop() error {
	switch {
	case !v.Staged():
		return nil
	case !v.power.inCluster && v.mayBeSyncing():
		return v.ShutDown()
	}
	return v.withLiveRoot(abandonJournal)
}

// mayBeSyncing reports whether a process that will outlive the cut may be in an fsync,
// which could then report success for what is lost.
func (v *volume) mayBeSyncing() bool {
	writers, err := processes.Writing(processes.Volume{Filesystems: v.stored.Filesystems()})
	if len(writers) == 0 {
		return err != nil
	}
	wasWritten := v.stored.WatchWrites()
	return poll.Within(fsyncDrainTime, wasWritten) || !writers.Rest(closingTime) || wasWritten()
}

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
	mounted := v.stored.State().Staging != "" && (v.Staged() || len(v.Targets()) > 0)
	switch phase := v.outage().Phase; {
	case phase == storage.Cutting:
		return killAndStop(v)
	case phase == storage.Off:
		if mounted {
			if err := v.unmountEverywhere(); err != nil {
				return err
			}
		}
		if err := v.SetDeviceFailed(false); err != nil {
			return err
		}
		return v.enter(storage.Returning)
	case mounted:
		// With no pod to wait for it, the next publish can try again, and tell kubelet what is wrong.
		if err := v.stored.Unblock(ctx); err != nil && len(v.Targets()) > 0 {
			return err
		}
	}
	return v.stored.EditOutage(func(o *storage.Outage) { *o = storage.Outage{ID: o.ID} })
}

// unmountEverywhere succeeds once the kernel has let go of the stopped filesystem.
func (v *volume) unmountEverywhere() error {
	patience := poll.Briefly
	if !v.power.inCluster {
		patience = closingTime
		if !poll.Within(patience, v.isClosed) {
			return errStillOpen
		}
	}
	if err := v.stored.BlockTargets(); err != nil {
		return err
	}
	// A container may have started since the cut, or have been starting at it. One that
	// is on a layer can be recognised only while that is mounted.
	if _, err := processes.KillContainers(v.identity()); err != nil {
		return err
	}
	if err := v.stored.BlockStaging(); err != nil {
		return err
	}
	if !poll.Within(patience, func() bool { return !v.stored.DeviceIsHeld() }) {
		return errStillOpen
	}
	return nil
}

// isClosed leaves out the files of a layer's own process, which ends with the outage.
func (v *volume) isClosed() bool {
	id := v.identity()
	id.Filesystems = id.Filesystems[max(len(id.Filesystems)-1, 0):]
	holders, err := processes.Holding(id)
	return err == nil && len(holders) == 0
}
