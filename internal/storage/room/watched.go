package room

import (
	"time"
)

// Volume is a volume in use, as the guard sees it. Settle can be slow, so the
// guard calls the other methods while it runs.
type Volume interface {
	// String names the volume in the log.
	String() string
	// Measure must not block, even while the volume's image is paused.
	Measure() (Usage, error)
	// Limit withholds free space, or gives it back, so that Used stops at ceiling.
	Limit(ceiling int64) error
	// Lift gives back all that is withheld.
	Lift() error
	// Settle writes out the volume's data, and frees the parts of the image that
	// hold none. It returns what Used was when it began to write.
	Settle() (used int64, err error)
}

// Usage is a volume's use of space, in bytes.
type Usage struct {
	// Used is what its pods have stored, whether or not it has reached the image.
	Used int64
	// Free is what they can still store, and Withheld what Limit has taken from that.
	Free, Withheld int64
	// Allocated is what the image takes of the node's disk.
	Allocated int64
}

// watched is what the guard knows of a volume. Disk.mu guards it.
type watched struct {
	Usage
	// unwritten is how far Used has run ahead of Allocated, and so is an upper
	// bound of the data that is only in memory. stale is how far it has fallen
	// behind, which is roughly what deleted files still take of the image.
	unwritten, stale int64
	// grown is how much the volume has taken since the disk became nearly full,
	// and growing says that it took some since the guard last looked.
	grown   int64
	growing bool

	limited bool
	// resizing says that Limit or Lift is running, and settling that Settle is.
	resizing, settling bool
	// idleUntil spaces out the attempts on a volume that has failed.
	idleUntil time.Time
}

// measure keeps the last figures of a volume that cannot give any.
func (w *watched) measure(v Volume) {
	if w.resizing {
		return // While space changes hands, it is not clear whose it is.
	}
	usage, err := v.Measure()
	if err == nil {
		w.record(usage)
	}
}

// record takes in a new measurement.
func (w *watched) record(now Usage) {
	before := w.Allocated + w.unwritten
	landed, trimmed := max(now.Allocated-w.Allocated, 0), max(w.Allocated-now.Allocated, 0)
	w.unwritten += now.Used - w.Used - landed
	if w.unwritten < 0 {
		w.unwritten, w.stale = 0, w.stale-w.unwritten
	}
	w.stale = max(w.stale-trimmed, 0)
	growth := now.Allocated + w.unwritten - before
	w.Usage, w.grown, w.growing = now, max(w.grown+growth, 0), w.growing || growth > 0
}

// settled records a Settle that began when Used had this value. Only what has
// been stored since can still be unwritten.
func (w *watched) settled(used int64) {
	unwritten := min(w.unwritten, max(w.Used-used, 0))
	w.grown = max(w.grown-(w.unwritten-unwritten), 0)
	w.unwritten = unwritten
	// What a trim left is either metadata, or was freed too recently. Halving it
	// gives the latter a few more tries.
	w.stale /= 2
}

// Watch puts a volume under the guard, with any limit that it has already.
func (d *Disk) Watch(v Volume) {
	usage, err := v.Measure()
	if err != nil {
		return // It has failed, and takes no more writes.
	}
	w := &watched{Usage: usage, limited: usage.Withheld > 0}
	if w.limited {
		w.grown = usage.Allocated // The most that it can have been.
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.volumes[v] = w
	if d.tight {
		d.wakeGuard()
	}
}

// Forget undoes Watch. An action that the guard has begun may still run.
func (d *Disk) Forget(v Volume) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.volumes, v)
}

// Limited reports whether some of a volume's free space is withheld.
func (d *Disk) Limited(v Volume) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	w := d.volumes[v]
	if w == nil || !w.limited {
		return false
	}
	w.measure(v)
	return w.Withheld > 0 || w.resizing
}

// Starved reports whether a volume is short of space because the disk is.
func (d *Disk) Starved(v Volume) bool {
	if !d.Limited(v) {
		return false
	}
	room, err := d.Room()
	return err == nil && room == 0
}

// measureVolumes returns a bound of their unwritten data. The caller holds d.mu.
func (d *Disk) measureVolumes() (unwritten int64) {
	for v, w := range d.volumes {
		w.measure(v)
		unwritten += w.unwritten
	}
	return unwritten
}
