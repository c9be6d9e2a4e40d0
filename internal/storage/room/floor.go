package room

import "time"

// defaultFloor is the higher of kubelet's default eviction thresholds: 15% for
// imagefs and 10% for nodefs. One is passed over if, even with no volumes, it would
// leave too little room to work in. Such a threshold is often switched off, as in
// kind, and keeping to it would refuse volumes with gigabytes free. The caller
// holds d.mu.
func (d *Disk) defaultFloor(total, free int64) int64 {
	margin := marginOf(total)
	workingRoom := 2 * margin
	for _, percent := range []int64{15, 10} {
		threshold := total * percent / 100
		needed := threshold + margin + workingRoom
		if free >= needed || d.freeWithoutImages(free, margin/16) >= needed {
			return threshold
		}
	}
	return margin / 2
}

// census is what the disk had free, and what the images took, at one time.
type census struct {
	free, stored int64
	taken        time.Time
}

// freeWithoutImages is right to within drift. Adding up the images takes a stat of
// each, so it is done again only once the free space has moved that far, or after
// a while. The sum is what is kept, since writes to volumes do not change it.
func (d *Disk) freeWithoutImages(free, drift int64) int64 {
	if distance(free, d.census.free) > drift || time.Since(d.census.taken) > longestPause {
		d.census = census{free, d.config.Stored(), time.Now()}
	}
	return d.census.free + d.census.stored
}

func distance(a, b int64) int64 { return max(a-b, b-a) }
