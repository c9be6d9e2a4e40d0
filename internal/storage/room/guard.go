package room

import (
	"context"
	"log/slog"
	"time"
)

const (
	// nearlyFull is the room for growth below which volumes may be limited.
	nearlyFull = 2 << 30
	// fastestFill is the most bytes in a second that pods are taken to write.
	fastestFill = 4 << 30
	// tolerance is the least difference that is worth acting on.
	tolerance = 1 << 20

	shortestPause = 20 * time.Millisecond
	// safePause is the shortest while the volumes cannot outgrow the disk.
	safePause    = 250 * time.Millisecond
	longestPause = 10 * time.Second
)

// Guard keeps the watched volumes from filling the disk, until ctx ends.
//
// Once the disk is nearly full, a volume that has since taken more than is left
// above the floor is limited: its free space is cut to its share of the room for
// growth. From then on its own filesystem stops it, with ENOSPC, however fast it
// writes. A volume that writes little is left alone, and has space to go on in.
//
// The guard looks again before half of the room could be used, so with plenty of
// room it all but sleeps.
func (d *Disk) Guard(ctx context.Context) {
	for {
		began := time.Now()
		pause := d.look()
		select {
		case <-ctx.Done():
			return
		case <-d.wake:
		case <-time.After(max(pause, min(4*time.Since(began), safePause))): // Many volumes must not take a whole core.
		}
	}
}

func (d *Disk) wakeGuard() {
	select {
	case d.wake <- struct{}{}:
	default: // It has been woken already.
	}
}

// look starts what each volume needs, and returns how long the next look can wait.
func (d *Disk) look() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	l, err := d.level(d.measureVolumes())
	if err != nil {
		slog.Error("measuring the node's disk failed", "error", err)
		return longestPause
	}
	room := max(l.forGrowth(), 0)
	d.tight = room < nearlyFull

	var limited, free int64
	for _, w := range d.volumes {
		if !d.tight {
			w.grown = 0
		}
		w.limited = w.limited || w.overruns(l)
		if w.limited {
			limited++
		}
		free += w.Free
	}
	for v, w := range d.volumes {
		if w.limited && w.doing == nothing && time.Now().After(w.idleUntil) {
			d.start(v, w, l, room/limited)
		}
		w.growing = false
	}

	pause := time.Duration(min(float64(room)/2/fastestFill, longestPause.Seconds()) * float64(time.Second))
	if free <= room+tolerance {
		return max(pause, safePause)
	}
	return max(pause, shortestPause)
}

// overruns reports whether the volume is to be limited.
func (w *watched) overruns(l level) bool {
	// Withholding space writes metadata, which on a disk that is quite full would
	// be the very I/O error that a limit is there to prevent.
	affordable := l.free > tolerance+w.Free/8192
	return w.growing && w.grown > max(l.aboveFloor(), tolerance) && w.Free > l.forGrowth() && affordable
}

// action is something that the guard does to a limited volume.
type action int

const (
	nothing action = iota
	limit
	lift
	settle
)

// next returns what a limited volume needs, if it may take share more bytes.
func (w *watched) next(l level, share int64) action {
	excess := w.Free - min(share, w.Free+w.Withheld)
	switch {
	case w.grown <= l.aboveFloor()/2:
		return lift
	case excess > tolerance && w.Withheld == 0:
		return limit // Before anything slow, since nothing holds it yet.
	case w.stale > tolerance:
		return settle
	case excess > tolerance, excess < -tolerance:
		return limit
	case w.unwritten > tolerance && !w.growing:
		return settle // Some of that may have gone where the image had blocks already.
	}
	return nothing
}

// start runs a volume's next action aside, since one whose disk hangs must not
// hold up the guard of the others. The caller holds d.mu.
func (d *Disk) start(v Volume, w *watched, l level, share int64) {
	next, ceiling := w.next(l, share), w.Used+share
	if next == nothing {
		return
	}
	w.doing = next
	go func() {
		used, err := perform(v, next, ceiling)
		d.mu.Lock()
		defer d.mu.Unlock()
		w.doing = nothing
		switch {
		case err != nil:
			if w.idleUntil.IsZero() {
				slog.Warn("keeping a volume from filling the node's disk failed", "volume", v.String(), "error", err)
			}
			w.idleUntil = time.Now().Add(time.Second)
		case next == lift:
			w.limited = false
		case next == settle:
			usage, err := v.Measure()
			if err == nil {
				w.record(usage)
			}
			w.settled(used)
		}
	}()
}

func perform(v Volume, a action, ceiling int64) (used int64, err error) {
	switch a {
	case limit:
		return 0, v.Limit(ceiling)
	case lift:
		return 0, v.Lift()
	default:
		return v.Settle()
	}
}
