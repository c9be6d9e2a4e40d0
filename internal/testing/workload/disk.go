package workload

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// This file has what a workload needs for the faults of the disk layer.

// diskIsStalled reports whether a rule holds the pod's I/O, or will at its next.
func (w *Workload) diskIsStalled() bool {
	return w.running && slices.ContainsFunc(w.rules, func(r *trialRule) bool {
		if !r.set || !r.StallsDisk() {
			return false
		}
		state := w.StatusOf(r.Rule).State
		return (state == faults.Armed || state == faults.Active) && published(w)
	})
}

// awaitAim gives the disk rules the time to find their files. One that is not
// alone may be pending for good.
func (w *Workload) awaitAim() {
	for _, r := range w.rules {
		if !r.set || r.Fault.Disk == nil || !published(w) {
			continue
		}
		w.await(r.String()+" to find its files", func() bool {
			status := w.StatusOf(r.Rule)
			mayStayPending := len(w.rules) > 1 && !strings.Contains(status.Reason, "looking")
			return status.State != faults.Pending || mayStayPending || strings.Contains(status.Reason, "disk layer")
		})
	}
}

// readsFlipped is a read whose every byte has some bits wrong, and maybe those of another fault too.
func readsFlipped(own, others byte) func(*Workload, outcome) sign {
	return func(_ *Workload, o outcome) sign {
		return shownIf(slices.EqualFunc(o.data, content, func(got, written byte) bool { return got^written == own || got^written == own^others }))
	}
}

// overwriteIsLost asks the disk for what the pod has just synced.
func overwriteIsLost(w *Workload, o outcome) sign {
	if o.op != overwriting || o.err != nil || w.overwrites == 0 || w.Kind.Filesystem == faults.RawBlock {
		return absent
	}
	data, err := readDirectly(w.t.Context(), filepath.Join(w.root(), scratch), 0)
	return shownIf(err == nil && !bytes.Equal(data, w.scratchData()))
}

// syncLeavesImageDirty finds that the node has yet to write out what the pod has just
// synced. The filesystem's own background writes could look the same, so they count
// only under a rule that has ignored a flush.
func syncLeavesImageDirty(w *Workload, o outcome) sign {
	return shownIf(o.op != "" && w.imageMayBeDirty() && slices.ContainsFunc(w.rules, func(r *trialRule) bool {
		return r.set && r.Fault.Name == "ignore-flush" && (r.fired || w.StatusOf(r.Rule).Fired > 0)
	}))
}

// imageMayBeDirty is also true where the kernel cannot tell: in memory, and before Linux 6.5.
func (w *Workload) imageMayBeDirty() bool {
	image, err := os.Open(w.imagePath())
	if err != nil {
		return false
	}
	defer image.Close()
	var filesystem unix.Statfs_t
	var cache unix.Cachestat_t
	err = errors.Join(unix.Fstatfs(int(image.Fd()), &filesystem), unix.Cachestat(uint(image.Fd()), &unix.CachestatRange{}, &cache, 0))
	return err != nil || filesystem.Type == unix.TMPFS_MAGIC || cache.Dirty+cache.Writeback > 0
}
