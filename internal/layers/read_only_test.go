//go:build linux

package layers

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAReadOnlyLayerRefusesEveryChangeUntilItStops(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	must(t, write(f))
	dir, unused := r.root+"/dir", r.root+"/new"
	must(t, os.Mkdir(dir, 0o700))
	must(t, r.TurnReadOnly(t.Context()))
	r.killDriver()
	r.startDriver()
	r.set("none")
	equal(t, "read-only", r.manager.ReadOnly(r.root), true)

	open := func(path string, flags int) error {
		opened, err := os.OpenFile(path, flags, 0o600)
		opened.Close()
		return err
	}
	for change, err := range map[string]error{
		"write":       write(f),
		"fallocate":   unix.Fallocate(int(f.Fd()), 0, 0, 1<<20),
		"truncate":    f.Truncate(0),
		"chmod":       f.Chmod(0o400),
		"utimes":      unix.Utimes(f.Name(), nil),
		"setxattr":    unix.Setxattr(f.Name(), "user.a", nil, 0),
		"removexattr": unix.Removexattr(f.Name(), "user.a"),
		"O_WRONLY":    open(f.Name(), os.O_WRONLY),
		"O_TRUNC":     open(f.Name(), os.O_RDONLY|os.O_TRUNC),
		"O_CREAT":     open(unused, os.O_RDONLY|os.O_CREATE),
		"O_TMPFILE":   open(dir, os.O_RDWR|unix.O_TMPFILE),
		"mkdir":       os.Mkdir(unused, 0o700),
		"mkfifo":      unix.Mkfifo(unused, 0o600),
		"symlink":     os.Symlink("f", unused),
		"link":        os.Link(f.Name(), unused),
		"rename":      os.Rename(f.Name(), unused),
		"unlink":      unix.Unlink(f.Name()),
		"rmdir":       unix.Rmdir(dir),
	} {
		wantError(t, change, err, unix.EROFS)
	}
	equal(t, "what is read", r.sh("ls layer; cat layer/f"), "dir\nf\nlost+found\ndata")

	must(t, r.manager.Start(t.Context(), r.backing, r.root))
	equal(t, "read-only after a new start", r.manager.ReadOnly(r.root), false)
	must(t, write(r.create("f")))
}
