package storage

import "sync"

// locks holds two locks for each ID. Callers take the claim, and fail if they
// cannot. Everyone takes the guard, and waits for it. So the driver's own work
// delays a caller but never turns one away.
type locks struct {
	mu      sync.Mutex
	entries map[string]*lockEntry
}

type lockEntry struct {
	claim, guard sync.Mutex
	users        int
}

func (l *locks) enter(id string) (entry *lockEntry, leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.entries == nil {
		l.entries = map[string]*lockEntry{}
	}
	if entry = l.entries[id]; entry == nil {
		entry = &lockEntry{}
		l.entries[id] = entry
	}
	entry.users++
	return entry, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if entry.users--; entry.users == 0 {
			delete(l.entries, id)
		}
	}
}

func (l *locks) claim(what, id string) (release func(), err error) {
	entry, leave := l.enter(id)
	if !entry.claim.TryLock() {
		leave()
		return nil, failf(ErrLocked, "an operation with the given %s ID %s already exists", what, id)
	}
	return func() { entry.claim.Unlock(); leave() }, nil
}

// Claim fails with ErrLocked if another caller is changing the volume. A caller
// takes it before Lock.
func (s *Store) Claim(id ID) (release func(), err error) { return s.locks.claim("Volume", string(id)) }

// Lock waits for the right to change a volume, which need not exist.
func (s *Store) Lock(id ID) (unlock func()) {
	entry, leave := s.locks.enter(string(id))
	entry.guard.Lock()
	return func() { entry.guard.Unlock(); leave() }
}
