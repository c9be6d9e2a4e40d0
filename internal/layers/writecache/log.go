package writecache

import (
	"slices"
	"sync"
)

// maxRun is the most sectors that are read at once. preadv takes 1,024 buffers.
const maxRun = 256

// undoLog is what the unflushed sectors held before, oldest first.
//
// An epoch is the time from the start of one flush to the start of the next. A
// sector is logged once in each, so that the end of a flush can drop its own epoch
// and leave what was written in the meantime.
type undoLog struct {
	capacity int

	mu      sync.Mutex
	epoch   uint64
	entries []entry
	current map[int64]struct{} // the sectors that have an entry in this epoch
}

type entry struct {
	number int64
	epoch  uint64
	before *sector
}

// missing returns the runs of sectors that have no entry in this epoch.
func (l *undoLog) missing(sectors sectorRange) []sectorRange {
	l.mu.Lock()
	defer l.mu.Unlock()
	var runs []sectorRange
	for number := sectors.first; number < sectors.end; number++ {
		if _, logged := l.current[number]; logged {
			continue
		}
		if last := len(runs) - 1; last >= 0 && runs[last].end == number && number-runs[last].first < maxRun {
			runs[last].end++
		} else {
			runs = append(runs, sectorRange{number, number + 1})
		}
	}
	return runs
}

// add logs the contents of consecutive sectors, and takes over their buffers.
func (l *undoLog) add(first int64, contents []*sector) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, before := range contents {
		l.push(first+int64(i), before)
	}
}

func (l *undoLog) addHoles(run sectorRange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for number := run.first; number < run.end; number++ {
		l.push(number, hole)
	}
}

func (l *undoLog) push(number int64, before *sector) {
	if l.current == nil {
		l.current = map[int64]struct{}{}
	}
	l.current[number] = struct{}{}
	l.entries = append(l.entries, entry{number, l.epoch, before})
	if len(l.entries) > l.capacity {
		l.dropOldest()
	}
}

func (l *undoLog) dropOldest() {
	oldest := l.entries[0]
	l.entries[0] = entry{}
	l.entries = l.entries[1:]
	if oldest.epoch == l.epoch {
		delete(l.current, oldest.number)
	}
	if oldest.before != hole {
		spareSectors.Put(oldest.before)
	}
}

// endEpoch starts a new epoch, and returns the one that has ended.
func (l *undoLog) endEpoch() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	// Clearing would cost as much as the map's largest size, at every flush.
	l.current = nil
	l.epoch++
	return l.epoch - 1
}

// dropThrough makes durable what was written in an epoch or before it.
func (l *undoLog) dropThrough(epoch uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.entries) > 0 && l.entries[0].epoch <= epoch {
		l.dropOldest()
	}
}

// unwind hands each entry to restore, newest first, and then empties the log.
// After an error the log is as it was.
func (l *undoLog) unwind(restore func(number int64, before *sector) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range slices.Backward(l.entries) {
		if err := restore(e.number, e.before); err != nil {
			return err
		}
	}
	l.entries, l.current = nil, nil
	return nil
}
