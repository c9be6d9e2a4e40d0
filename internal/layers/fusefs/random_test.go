//go:build linux

package fusefs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/faultcsi/faultcsi/internal/testing/seeded"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Random steps give the same errors and the same tree as on ext4, and the hook
// always hears a file's true path.
func TestRandomStepsMatchExt4(t *testing.T) {
	r := newRig(t)
	name := rapid.Custom(func(t *rapid.T) string {
		return path.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c d"}), 1, 2).Draw(t, "parts")...)
	})
	steps := map[string]func(from, to string, n int) error{
		"mkdir":    func(from, _ string, _ int) error { return unix.Mkdir(from, 0o755) },
		"write":    func(from, _ string, n int) error { return os.WriteFile(from, make([]byte, n), 0o644) },
		"truncate": func(from, _ string, n int) error { return unix.Truncate(from, int64(n)) },
		"chmod":    func(from, _ string, n int) error { return unix.Chmod(from, uint32(n)&permissionBits) },
		"chown":    func(from, _ string, n int) error { return unix.Lchown(from, n, -1) },
		"remove":   func(from, _ string, _ int) error { return os.Remove(from) },
		"link":     func(from, to string, _ int) error { return unix.Link(from, to) },
		"symlink":  func(from, _ string, _ int) error { return unix.Symlink("a", from) },
		"rename": func(from, to string, n int) error {
			flags := []uint{0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE}[n%3]
			return unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, flags)
		},
	}
	seeded.Check(t, func(rt *rapid.T) {
		plain, layered := value(os.MkdirTemp(r.backing, ""))(t), value(os.MkdirTemp(r.root, ""))(t)
		actions := map[string]func(*rapid.T){}
		for verb, step := range steps {
			actions[verb] = func(t *rapid.T) {
				from, to, n := name.Draw(t, "from"), name.Draw(t, "to"), rapid.IntRange(0, 9000).Draw(t, "n")
				want, _ := errors.AsType[syscall.Errno](step(plain+"/"+from, plain+"/"+to, n))
				if got, _ := errors.AsType[syscall.Errno](step(layered+"/"+from, layered+"/"+to, n)); got != want {
					t.Fatalf("got %v, want %v", got, want)
				}
			}
		}
		rt.Repeat(actions)
		want, files := describeTree(t, plain)
		if got, _ := describeTree(t, layered); got != want {
			rt.Fatalf("got\n%s\nwant\n%s", got, want)
		}
		r.hook(script{Ops: ops(faults.OpOpen)})
		for _, file := range files {
			must(t, value(os.Open(layered+"/"+file))(t).Close())
		}
		for i, req := range r.do("idle") {
			if !slices.Contains(req.Paths, path.Base(layered)+"/"+files[i]) {
				rt.Fatalf("%s was opened, and the hook heard %+v", files[i], req)
			}
		}
	})
}

func describeTree(t *testing.T, root string) (description string, regularFiles []string) {
	t.Helper()
	var lines []string
	must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(root+"/"+name, &stat)); err == nil && entry.Type().IsRegular() {
			regularFiles = append(regularFiles, name)
		}
		lines = append(lines, fmt.Sprintf("%s %o %d %d %d", name, stat.Mode, stat.Uid, stat.Nlink, stat.Size))
		return err
	}))
	return strings.Join(lines, "\n"), regularFiles
}
