//go:build linux

// Package counts keeps the progress of a layer's rules in a file that the layer's
// process maps into its memory. Counting then costs no system call, the driver
// can read the counts of a process that does not answer, and killing either
// process, or both, loses none.
package counts

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// MaxKey is the most bytes that a rule's key can have.
	MaxKey = 200
	// MaxRules is the most rules that can be in force together. There are twice as
	// many slots, so the rules that have just been removed keep theirs.
	MaxRules = 128
)

// Count is what has become of a rule.
type Count struct {
	faults.Progress
	// Holding is the number of operations that the rule is striking now.
	Holding int
	// Panicked is set once the rule's hook has panicked.
	Panicked bool
}

// Slot holds one rule's Count.
type Slot struct {
	// used says how lately the rule was in force, and is 0 while the slot has no rule.
	used atomic.Uint64

	seed, chances, fired    atomic.Int64
	firstChance, firstFired atomic.Int64 // in nanoseconds since 1970, or 0
	holding                 atomic.Int32
	panicked                atomic.Bool
	key                     [MaxKey]byte
}

// Table is the contents of the file. One process writes to it.
type Table [2 * MaxRules]Slot

const fileSize = int(unsafe.Sizeof(Table{}))

// Open maps the file for as long as this process lives. It keeps the counts that
// an earlier process left there.
func Open(path string) (*Table, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Writing the whole file now takes its room, so the disk can fill up later.
	contents := make([]byte, fileSize)
	_, _ = file.ReadAt(contents, 0) // A new file has nothing to read.
	if _, err := file.WriteAt(contents, 0); err != nil {
		return nil, err
	}
	memory, err := unix.Mmap(int(file.Fd()), 0, fileSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, &os.PathError{Op: "mmap", Path: path, Err: err}
	}
	table := (*Table)(unsafe.Pointer(&memory[0]))
	for i := range table {
		table[i].holding.Store(0)
	}
	return table, nil
}

// Read returns the counts in a file, by key.
func Read(path string) (counts map[string]Count, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	memory, err := unix.Mmap(int(file.Fd()), 0, fileSize, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, &os.PathError{Op: "mmap", Path: path, Err: err}
	}
	// Touching the mapping faults if the file is short, or its disk has failed.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("reading %s: %v", path, fault)
		}
		err = errors.Join(err, unix.Munmap(memory))
	}()
	return (*Table)(unsafe.Pointer(&memory[0])).Counts(), nil
}

// Counts returns the count of every rule that has a slot, by key.
func (t *Table) Counts() map[string]Count {
	counts := map[string]Count{}
	for i := range t {
		slot := &t[i]
		if slot.used.Load() == 0 {
			continue
		}
		key, count := slot.name(), slot.Count()
		// The slot may have passed to another rule while it was being read.
		if slot.used.Load() != 0 && slot.name() == key {
			counts[key] = count
		}
	}
	return counts
}

// Use returns the slot of a rule that is to be in force, with at least the given
// progress. A new rule takes the slot that has been out of use the longest. Only
// one goroutine may call it at a time.
func (t *Table) Use(key string, from faults.Progress) *Slot {
	var known *Slot
	oldest, latest := &t[0], uint64(0)
	for i := range t {
		slot := &t[i]
		used := slot.used.Load()
		latest = max(latest, used)
		if used != 0 && string(slot.keyBytes()) == key {
			known = slot
		}
		if used < oldest.used.Load() {
			oldest = slot
		}
	}
	slot := known
	if slot == nil {
		slot = oldest
		slot.used.Store(0)
		slot.key = [MaxKey]byte{}
		copy(slot.key[:], key)
		slot.panicked.Store(false)
	}
	if known == nil || from.Chances > slot.chances.Load() {
		slot.seed.Store(from.Seed)
		slot.chances.Store(from.Chances)
		slot.firstChance.Store(nanoseconds(from.FirstChance))
		slot.firstFired.Store(nanoseconds(from.FirstFired))
		slot.fired.Store(from.Fired)
	}
	slot.used.Store(latest + 1)
	return slot
}

func (s *Slot) keyBytes() []byte {
	key, _, _ := bytes.Cut(s.key[:], []byte{0})
	return key
}

func (s *Slot) name() string { return string(s.keyBytes()) }

// Count reads what Fire writes in the opposite order, so a firing is never seen
// without its time, or as over while it is still holding its operation.
func (s *Slot) Count() Count {
	var c Count
	c.Fired = s.fired.Load()
	if c.Fired > 0 {
		c.FirstFired = instant(s.firstFired.Load())
	}
	c.Holding, c.Panicked = int(s.holding.Load()), s.panicked.Load()
	c.Seed, c.Chances, c.FirstChance = s.seed.Load(), s.chances.Load(), instant(s.firstChance.Load())
	return c
}

// Chance counts a chance, and returns its number.
func (s *Slot) Chance() int64 { return s.chances.Add(1) }

// Fire counts a firing, which holds its operation until LetGo. Only one goroutine
// may call it at a time.
func (s *Slot) Fire(now time.Time) {
	s.holding.Add(1)
	s.firstFired.CompareAndSwap(0, nanoseconds(now))
	s.fired.Add(1)
}

// LetGo reports whether the rule now holds nothing.
func (s *Slot) LetGo() bool { return s.holding.Add(-1) == 0 }

// NotePanic sets Count.Panicked.
func (s *Slot) NotePanic() { s.panicked.Store(true) }

func nanoseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

func instant(nanoseconds int64) time.Time {
	if nanoseconds == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanoseconds)
}
