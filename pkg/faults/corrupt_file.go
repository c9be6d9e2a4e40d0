package faults

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"syscall"
	"time"
)

type corruption string

const (
	flip     corruption = "flip"
	zero     corruption = "zero"
	truncate corruption = "truncate"

	// mostCorruptBytes bounds the work for each file.
	mostCorruptBytes = 16 << 20
)

var (
	victimsOption    = newOption("path", pathGlobKind, "the files to damage").required()
	corruptionOption = newOption("mode", choiceKind("mode", []corruption{flip, zero, truncate}, nil),
		"change the bytes, zero them, or cut the file off at the offset").orElse(string(flip))
	offsetOption = newOption("offset", sizeKind, "where the damage starts").orElse("0")
	bytesOption  = newOption("bytes", sizeKind, "how many bytes to flip or zero, up to 16Mi").orElse("16")
)

func init() {
	register(Fault{
		Name:        "corrupt-file",
		Section:     RunningPod,
		Summary:     "Regular files that match are damaged on the disk, once. The rule is pending until one does.",
		Options:     []Option{victimsOption.Option, corruptionOption.Option, offsetOption.Option, bytesOption.Option},
		Symptom:     Symptom{Where: Nowhere},
		Provoked:    ByRunningPod,
		Healing:     Never,
		Heals:       "Never.",
		Destructive: true,
		Once:        true,
		Needs:       Needs{Filesystem: true},
		Check: func(r Rule) error {
			if n := bytesOption.of(r); n == 0 || n > mostCorruptBytes {
				return fmt.Errorf("bytes= must be from 1 to %s", formatSize(mostCorruptBytes))
			}
			return nil
		},
		Damage: &Damage{
			While:   WhilePublished,
			Instant: true,
			Blocked: func(_ context.Context, s Env) error {
				return inRoot(s, func(root *os.Root) error {
					for range victims(root, s.Rule) {
						return nil
					}
					return errNoVictim(s.Rule)
				})
			},
			Apply: func(_ context.Context, s Env) (time.Duration, error) {
				return 0, inRoot(s, func(root *os.Root) error { return corruptAll(root, s.Rule) })
			},
		},
	})
}

// victims yields the regular files that the rule can damage.
func victims(root *os.Root, r Rule) iter.Seq[string] {
	glob, offset := victimsOption.of(r), offsetOption.of(r)
	return func(yield func(string) bool) {
		for queue := []string{"."}; len(queue) > 0; queue = queue[1:] {
			for _, entry := range listDirectory(root, queue[0]) {
				name := path.Join(queue[0], entry.Name())
				if entry.IsDir() {
					queue = append(queue, name)
				} else if entry.Type().IsRegular() && matchPath(glob, name) {
					if info, err := root.Lstat(name); err == nil && info.Size() > offset && !yield(name) {
						return
					}
				}
			}
		}
	}
}

// listDirectory returns what it can read, since the pod is changing the files.
func listDirectory(root *os.Root, name string) []fs.DirEntry {
	dir, err := root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(0)
	return entries
}

// corruptAll fails only if it has damaged nothing, since a failure is tried again.
func corruptAll(root *os.Root, r Rule) error {
	damaged, failure := false, errNoVictim(r)
	for name := range victims(root, r) {
		if err := corrupt(root, name, r); err != nil {
			failure = err
		} else {
			damaged = true
		}
	}
	if damaged {
		return nil
	}
	return failure
}

func errNoVictim(r Rule) error {
	return fmt.Errorf("no file that matches path=%s reaches past the offset", victimsOption.of(r))
}

func corrupt(root *os.Root, name string, r Rule) error {
	// The pod may swap the file for a pipe, which must not block the driver.
	file, err := root.OpenFile(name, os.O_RDWR|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	offset := offsetOption.of(r)
	if err != nil || !info.Mode().IsRegular() || info.Size() <= offset {
		return err
	}
	data := make([]byte, min(bytesOption.of(r), info.Size()-offset))
	switch corruptionOption.of(r) {
	case truncate:
		data, err = nil, file.Truncate(offset)
	case flip:
		_, err = file.ReadAt(data, offset)
		for i := range data {
			data[i] += 0x55 // Unlike an XOR, a repeat after a crash does not undo it.
		}
	case zero:
	}
	if err != nil {
		return err
	}
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	// A failing disk leaves the modification time alone.
	return errors.Join(root.Chtimes(name, time.Time{}, info.ModTime()), file.Sync())
}
