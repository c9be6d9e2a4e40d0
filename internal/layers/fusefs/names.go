//go:build linux

package fusefs

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// entry is a name in a directory. Names are kept only to tell the rules a file's
// path; nothing is ever opened through them.
type entry struct {
	dir  *node
	name string
}

func (t *nodeTable) entry(dir uint64, name string) entry { return entry{t.get(dir), name} }

// at returns the node that has a name, or nil if the kernel knows of none.
func (t *nodeTable) at(name entry) *node {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byEntry[name]
}

func (t *nodeTable) removed(name entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unbind(name)
}

func (t *nodeTable) renamed(from, to entry, exchange bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	moved, replaced := t.unbind(from), t.unbind(to)
	if moved != nil {
		t.bind(to, moved)
	}
	if replaced != nil && exchange {
		t.bind(from, replaced)
	}
}

func (t *nodeTable) bind(name entry, n *node) {
	if t.byEntry[name] == n {
		return
	}
	t.unbind(name)
	n.renames.Add(1)
	if n.fileType == unix.S_IFDIR && len(n.names) > 0 {
		t.directoryMoves.Add(1)
	}
	if len(n.names) == 1 && t.byEntry[n.names[0]] != n {
		n.names = n.names[:0]
	}
	n.names = append(n.names, name)
	t.byEntry[name] = n
}

// unbind leaves a node its last name, so that rules still match a deleted file
// that is open.
func (t *nodeTable) unbind(name entry) *node {
	n := t.byEntry[name]
	delete(t.byEntry, name)
	if n != nil && len(n.names) > 1 {
		n.renames.Add(1)
		n.names = slices.DeleteFunc(n.names, func(e entry) bool { return e == name })
	}
	return n
}

// pathsVersion grows whenever a node's paths may have changed.
func (t *nodeTable) pathsVersion(n *node) uint64 { return n.renames.Load() + t.directoryMoves.Load() }

// paths spells out the entries that are set, then the node's names. It returns
// at least one path.
func (t *nodeTable) paths(n *node, entries ...entry) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n != nil {
		entries = slices.Concat(entries, n.names)
	}
	var paths []string
	for _, e := range entries {
		if e.dir != nil {
			paths = append(paths, e.path())
		}
	}
	if paths == nil {
		return []string{"."}
	}
	return paths
}

func (e entry) path() string {
	parts := []string{e.name}
	// A lookup that raced with a rename can leave a cycle until the next one.
	for len(e.dir.names) > 0 && len(parts) < unix.PathMax {
		e = e.dir.names[len(e.dir.names)-1]
		parts = append(parts, e.name)
	}
	slices.Reverse(parts)
	return strings.Join(parts, "/")
}
