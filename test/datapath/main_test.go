//go:build linux

// Package datapath tests the faults that strike under a running pod, through the
// real driver. The test process and its children stand in for the pod.
package datapath

import (
	"bytes"
	"cmp"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestMain(m *testing.M) { drivertest.Main(m) }

const pageSize = 4096

var witness = bytes.Repeat([]byte("witness\n"), 8192)

// setup is a kind of volume.
type setup struct {
	filesystem faults.Filesystem
	// layered volumes have the file layer, and onDisk ones the disk layer.
	layered, onDisk bool
}

var (
	ext4, layeredExt4 = setup{filesystem: faults.Ext4}, setup{filesystem: faults.Ext4, layered: true}
	xfs, layeredXFS   = setup{filesystem: faults.XFS}, setup{filesystem: faults.XFS, layered: true}
	block             = setup{filesystem: faults.RawBlock}

	diskExt4, diskXFS, diskBlock = ext4.onDiskLayer(), xfs.onDiskLayer(), block.onDiskLayer()

	layers      = []setup{layeredExt4, layeredXFS}
	disks       = []setup{diskExt4, diskXFS, diskBlock}
	filesystems = []setup{ext4, xfs, layeredExt4, layeredXFS}
)

func (s setup) onDiskLayer() setup {
	s.onDisk = true
	return s
}

func (s setup) String() string {
	if s.onDisk {
		s.onDisk = false
		return s.String() + " on the disk layer"
	}
	if s.layered {
		return "layered " + string(s.filesystem)
	}
	return cmp.Or(string(s.filesystem), "block")
}

func (s setup) volume(d *drivertest.Driver, name string) *drivertest.Volume {
	v := d.Volume(name, s.filesystem)
	if s.layered {
		v.Parameters[faults.FileLayerKey] = "always"
	}
	if s.onDisk {
		v.Parameters[faults.DiskLayerKey] = "always"
	}
	return v
}

// pod is a published volume that holds the synced witness.
type pod struct {
	*drivertest.Volume
	setup

	t     *testing.T
	files []*os.File
}

// on runs a test on each kind of volume. Afterwards the volume must come apart
// and leave nothing, whatever rules it still has.
func on(t *testing.T, setups []setup, test func(t *testing.T, p *pod)) {
	t.Helper()
	for _, s := range setups {
		t.Run(s.String(), func(t *testing.T) {
			p := &pod{Volume: s.volume(drivertest.Start(t), "data").Up(), setup: s, t: t}
			t.Cleanup(func() {
				p.closeFiles()
				p.Down()
				p.Driver.WantNothingLeft()
			})
			must(t, p.write("witness", witness))
			test(t, p)
		})
	}
}

// path gives every name the device itself on a raw block volume.
func (p *pod) path(name string) string {
	if p.filesystem == faults.RawBlock {
		return p.Target
	}
	return filepath.Join(p.Target, name)
}

// open returns a file that stays open until the pod is replaced.
func (p *pod) open(name string, flags int) *os.File {
	p.t.Helper()
	f, err := os.OpenFile(p.path(name), os.O_RDWR|os.O_CREATE|flags, 0o644)
	must(p.t, err)
	p.files = append(p.files, f)
	return f
}

func (p *pod) openToRead(name string) *os.File {
	p.t.Helper()
	f, err := os.Open(p.path(name))
	must(p.t, err)
	p.files = append(p.files, f)
	return f
}

func (p *pod) closeFiles() {
	for _, f := range p.files {
		_ = f.Close() // The filesystem may be dead.
	}
	p.files = nil
}

// write returns nil once the data is durable, name and all.
func (p *pod) write(name string, data []byte) error {
	f, err := os.OpenFile(p.path(name), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.Write(data); err != nil {
		return err
	}
	return f.Sync()
}

// readDisk reads the witness past every cache.
func (p *pod) readDisk() ([]byte, error) {
	f, err := os.OpenFile(p.path("witness"), os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	aligned, err := unix.Mmap(-1, 0, len(witness), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(p.t, err)
	defer func() { must(p.t, unix.Munmap(aligned)) }()
	_, err = f.ReadAt(aligned, 0)
	return bytes.Clone(aligned), err
}

func (p *pod) read(name string) string {
	p.t.Helper()
	data, err := os.ReadFile(p.path(name))
	must(p.t, err)
	return string(data)
}

// wantWorking checks that the witness is whole, and that more can be written.
func (p *pod) wantWorking() {
	p.t.Helper()
	data, err := p.readDisk()
	must(p.t, err)
	if !bytes.Equal(data, witness) {
		p.t.Fatal("the witness has changed")
	}
	must(p.t, p.write("more", witness))
}

// replace does what kubelet does for a new pod on the same node: no unstage.
func (p *pod) replace() {
	p.t.Helper()
	p.closeFiles()
	p.Do(faults.NodeUnpublishVolume, faults.NodePublishVolume)
}

func (p *pod) usage() (stat unix.Statfs_t) {
	p.t.Helper()
	must(p.t, unix.Statfs(p.Target, &stat))
	return stat
}

// command prepares a script that runs in the volume.
func (p *pod) command(script string) *exec.Cmd { return inDirectory(p.Target, script) }

func (p *pod) sh(script string) string { p.t.Helper(); return output(p.t, p.command(script)) }

func inDirectory(dir, script string) *exec.Cmd {
	return exec.Command("sh", "-ec", `cd "$0"; `+script, dir)
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

func must(t testing.TB, err error) { t.Helper(); drivertest.Must(t, err) }

func errorOf[T any](_ T, err error) error { return err }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantErrno(t *testing.T, what string, err error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: got %v, want %v", what, err, want)
	}
}
