package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"syscall"
	"time"
)

const (
	// The empty files lie where applications expect files that are not theirs,
	// unless one has removed that directory.
	lostAndFound, inodeHoard = "lost+found", ".#orphans"
	// mostInodesToFill bounds the work, which holds up the volume's calls.
	mostInodesToFill = 1 << 20
)

func init() {
	register(Fault{
		Name:     "inodes-full",
		Section:  RunningPod,
		Summary:  "Empty files use up every inode, so no file can be made though `df` shows free space.",
		Symptom:  Symptom{InPod, "No space left on device"},
		Provoked: ByRunningPod,
		Heals:    "In place.",
		Needs:    Needs{NotXFS: "XFS makes inodes as it needs them: use disk-full"},
		OnDisk:   true,
		Damage: &Damage{
			While: WhilePublished,
			Blocked: func(_ context.Context, s Env) error {
				free, err := s.Volume.Space.FreeInodes()
				if free > mostInodesToFill {
					return fmt.Errorf("the volume has more than %d free inodes: use a smaller one", mostInodesToFill)
				}
				return err
			},
			Apply: func(_ context.Context, s Env) (time.Duration, error) {
				if err := inRoot(s, fillInodes); !errors.Is(err, syscall.ENOSPC) {
					return 0, err
				}
				free, err := s.Volume.Space.FreeInodes()
				if free > 0 {
					err = errors.New("the disk is too full to hold the directory of empty files")
				}
				return 0, err
			},
		},
		Undo: func(_ context.Context, s Env, _ UndoRecord) error {
			err := inRoot(s, func(root *os.Root) error {
				return errors.Join(root.RemoveAll(hoardPath(root)), root.RemoveAll(inodeHoard))
			})
			if err != nil && (s.Volume.State.Shape().Filesystem == RawBlock || !s.Volume.State.Staged() || s.Volume.State.Failed()) {
				return ErrAwaitingRemount // Only a working mount can remove them.
			}
			return err
		},
	})
}

// inRoot runs work that no link can lead out of the volume.
func inRoot(s Env, work func(*os.Root) error) error {
	root, err := s.Volume.Files.OpenRoot()
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root)
}

func hoardPath(root *os.Root) string {
	if info, err := root.Lstat(lostAndFound); err == nil && info.IsDir() {
		return path.Join(lostAndFound, inodeHoard)
	}
	return inodeHoard
}

// fillInodes makes files until it fails.
func fillInodes(root *os.Root) error {
	hoard := hoardPath(root)
	err := root.MkdirAll(hoard, 0o700)
	if err == nil {
		if root, err = root.OpenRoot(hoard + "/."); err != nil { // The dot refuses a pipe, which would block.
			return err
		}
		defer root.Close()
	}
	for i := 0; err == nil || os.IsExist(err); i++ {
		var file *os.File
		if file, err = root.OpenFile(strconv.Itoa(i), os.O_CREATE|os.O_EXCL, 0o600); err == nil {
			err = file.Close()
		}
	}
	return err
}
