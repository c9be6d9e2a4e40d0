package tree

import (
	"context"
	"io/fs"
	"os"
)

// Entry is a name that a walk has come to. It is valid only during the visit.
type Entry struct {
	// Parent is a descriptor of the directory that holds the name.
	Parent int
	Name   string
	// Type is what the name stood for when it was listed. The pod may have
	// replaced it since, or mounted something on it.
	Type fs.FileMode

	prefix []byte
}

// Path returns the entry's path from the root of the walk. It may be too long
// for a system call.
func (e Entry) Path() string { return string(e.prefix) + e.Name }

// ShortPath is Path, cut to fit in a message.
func (e Entry) ShortPath() string {
	const longestPrefix = 200
	if len(e.prefix) > longestPrefix {
		return ".../" + e.Name
	}
	return e.Path()
}

// Walk visits every name below a directory, and each directory after what it
// holds, until visit fails or ctx ends. A mount point is visited but not entered.
// What the pod moves in the meantime may be missed, or visited twice.
func Walk(ctx context.Context, root int, visit func(Entry) error) error {
	dir, err := OpenDirectory(root, ".")
	if err != nil {
		return err
	}
	w := &walker{root: root, dir: dir, visit: visit}
	defer func() { w.dir.Close() }()
	for err = w.list(ctx, "."); err == nil; {
		switch top := &w.levels[len(w.levels)-1]; {
		case ctx.Err() != nil:
			return ctx.Err()
		case len(top.waiting) > 0:
			name := top.waiting[0]
			top.waiting = top.waiting[1:]
			err = w.descend(ctx, name)
		case len(w.levels) > 1:
			err = w.ascend(ctx)
		default:
			return nil
		}
	}
	return err
}

// walker keeps only its present directory open, and returns through "..".
type walker struct {
	root  int
	visit func(Entry) error
	dir   *os.File
	// levels lead from the root to dir, and prefix is their names, each with a slash.
	levels []level
	prefix []byte
}

type level struct {
	name     string
	identity fs.FileInfo
	// waiting are the subdirectories that have yet to be entered.
	waiting      []string
	prefixLength int
}

func (w *walker) moveTo(dir *os.File) {
	w.dir.Close()
	w.dir = dir
}

func (w *walker) visitName(name string, kind fs.FileMode) error {
	return w.visit(Entry{Parent: int(w.dir.Fd()), Name: name, Type: kind, prefix: w.prefix})
}

// list adds the present directory to the levels, and visits its files.
func (w *walker) list(ctx context.Context, name string) error {
	identity, err := w.dir.Stat()
	if err != nil {
		return err
	}
	var waiting []string
	err = List(ctx, w.dir, func(entry fs.DirEntry) error {
		if entry.IsDir() {
			waiting = append(waiting, entry.Name())
			return nil
		}
		return w.visitName(entry.Name(), entry.Type())
	})
	w.levels = append(w.levels, level{name, identity, waiting, len(w.prefix)})
	return err
}

func (w *walker) descend(ctx context.Context, name string) error {
	child, err := OpenDirectory(int(w.dir.Fd()), name)
	if IsAbsent(err) {
		return w.visitName(name, fs.ModeDir)
	}
	if err != nil {
		return err
	}
	w.moveTo(child)
	w.prefix = append(append(w.prefix, name...), '/')
	return w.list(ctx, name)
}

func (w *walker) ascend(ctx context.Context) error {
	finished := w.levels[len(w.levels)-1]
	w.keepLevels(len(w.levels) - 1)
	parent, err := OpenParent(w.dir)
	if err != nil {
		return w.retrace(ctx)
	}
	w.moveTo(parent)
	identity, err := parent.Stat()
	if err != nil || !os.SameFile(identity, w.levels[len(w.levels)-1].identity) {
		return w.retrace(ctx)
	}
	return w.visitName(finished.name, fs.ModeDir)
}

func (w *walker) keepLevels(count int) {
	w.levels = w.levels[:count]
	w.prefix = w.prefix[:w.levels[count-1].prefixLength]
}

// retrace finds the way back when ".." leads elsewhere, because the pod has moved
// a directory. It follows the names from the root for as far as they still exist.
func (w *walker) retrace(ctx context.Context) error {
	from := w.root
	for depth, level := range w.levels {
		if err := ctx.Err(); err != nil {
			return err
		}
		next, err := OpenDirectory(from, level.name)
		if depth > 0 && IsAbsent(err) {
			w.keepLevels(depth)
			return nil
		}
		if err != nil {
			return err
		}
		w.moveTo(next)
		from = int(next.Fd())
	}
	return nil
}
