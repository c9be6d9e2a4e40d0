package room

import "time"

const (
	// unnoticed is how much can be written before a glance shows it.
	unnoticed = 4 << 20
	// longestGlancing is how long glances may stand in for looks.
	longestGlancing = 2 * time.Second
)

// glance is what two reads tell of all the volumes at once: whatever a pod writes
// either is dirty in memory or has been taken from the disk.
type glance struct {
	known       bool
	free, dirty int64
}

func (d *Disk) glance() glance {
	dirty := dirtyOnMachine()
	_, free, err := d.space()
	return glance{err == nil && dirty != unbounded, free, dirty}
}

// resembles counts a change either way, since a fall can hide another's writes.
func (g glance) resembles(other glance) bool {
	return g.known && other.known && distance(g.free, other.free)+distance(g.dirty, other.dirty) < unnoticed
}

// lookout remembers the guard's last look. The zero value has none.
type lookout struct {
	before glance
	at     time.Time
	pause  time.Duration
	// calm is false while a volume is limited, as no glance shows it deleting files.
	calm bool
}

// lookIfChanged returns how long the next call can wait.
func (l *lookout) lookIfChanged(d *Disk, now glance) time.Duration {
	if !l.calm || !now.resembles(l.before) || time.Since(l.at) > longestGlancing {
		l.before, l.at = now, time.Now()
		l.pause, l.calm = d.look()
	}
	return l.pause
}
