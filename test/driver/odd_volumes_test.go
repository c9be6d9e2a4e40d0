package driver

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestAVolumeTooSmallForItsFilesystemWorksAndRestores(t *testing.T) {
	on(t, filesystems, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		size := map[faults.Filesystem]int64{faults.Ext4: 1 << 20, faults.XFS: 100 << 20}[kind]
		v := d.Volume("v", kind)
		v.Size = size
		data := write(t, v.Up())
		answer, err := v.Answer(t.Context(), faults.CreateSnapshot)
		must(t, err)
		// The provisioner refuses to restore into a claim that is smaller than this.
		want(t, answer.(*csi.CreateSnapshotResponse).GetSnapshot().GetSizeBytes() == size, "a snapshot of the claim's size")
		for _, copied := range []*drivertest.Volume{d.Volume("restore", kind).FromSnapshot(v.SnapshotID()), d.Volume("clone", kind).FromVolume(v.ID)} {
			copied.Size = size
			wantData(t, copied.Up(), data)
			copied.Down()
		}
		for _, v.Size = range []int64{2 * size, 512 << 20} {
			v.Do(faults.ControllerExpandVolume, unpublish, faults.NodeUnstageVolume, stage, publish)
			wantData(t, v, data)
		}
		want(t, capacity(t, v) > 400<<20, "a grown filesystem")
		v.Do(faults.DeleteSnapshot).Down()

		raw := d.Volume("raw", faults.RawBlock)
		raw.Size = size
		raw.Do(create).Capability = v.Capability
		raw.Do(attach, stage, publish)
		wantData(t, raw, write(t, raw))
		raw.Down()
	})
}

func TestDetachFreesTheLoopDeviceThatKubeletLost(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.RawBlock).Up()
	lost := run(t, "losetup", "--find", "--show", v.Devices()[0])
	backing := filepath.Join("/sys/block", filepath.Base(lost), "loop/backing_file")
	stacked, err := os.ReadFile(backing)
	must(t, err)
	isStacked := func() bool {
		now, _ := os.ReadFile(backing)
		return string(now) == string(stacked)
	}
	t.Cleanup(func() {
		if t.Failed() && isStacked() {
			run(t, "losetup", "--detach", lost)
		}
	})
	d.Restart()
	v.Down()
	want(t, !isStacked(), "kubelet's device freed")
	d.WantNothingLeft()
}

func TestAGroupSnapshotAndACloneOfItsMemberDoNotWaitForEachOther(t *testing.T) {
	d := drivertest.Start(t)
	source := d.Volume("source", faults.RawBlock).Up()
	mustPour(t, source.DataPath(), 16<<20) // So that calls queue for its lock.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var clones []*drivertest.Volume
	for i := 0; len(clones) < 12; i++ {
		// A group locks in the order of IDs, so for these it takes the source first.
		if name := fmt.Sprint("clone", i); string(storage.IDFor(name)) > source.ID {
			clones = append(clones, d.Volume(name, faults.RawBlock).FromVolume(source.ID))
		}
	}
	var calls errgroup.Group
	for _, clone := range clones {
		calls.Go(func() error { return clone.Call(ctx, create) })
		calls.Go(func() error {
			request := &csi.CreateVolumeGroupSnapshotRequest{Name: clone.Name, SourceVolumeIds: []string{source.ID, clone.ID}}
			if _, err := d.CreateVolumeGroupSnapshot(ctx, request); status.Code(err) != codes.NotFound {
				return err
			}
			return nil // It came before the clone.
		})
	}
	must(t, calls.Wait())
	for _, clone := range clones {
		clone.Do(faults.DeleteVolumeGroupSnapshot, remove)
	}
	source.Down()
	d.WantNothingLeft()
}

// unlockedNode stands in for ZFS, on which one write does not wait for another.
// Each lookup of a file gives a new inode, so two opens of it share no lock.
type unlockedNode struct{ *fs.LoopbackNode }

var unlockedGeneration atomic.Uint64

func (n unlockedNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	child, errno := n.LoopbackNode.Lookup(ctx, name, out)
	if errno != 0 || child.IsDir() {
		return child, errno
	}
	id := child.StableAttr()
	id.Gen = unlockedGeneration.Add(1) + 1
	return n.NewInode(ctx, &unlockedFile{LoopbackNode: fs.LoopbackNode{RootData: n.RootData}}, id), 0
}

func (n unlockedNode) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	if node, ok := child.(*fs.LoopbackNode); ok {
		return unlockedNode{node}
	}
	return child
}

type unlockedFile struct{ fs.LoopbackNode }

func TestACopyIsRefusedWhereWritesCannotBePaused(t *testing.T) {
	d := drivertest.New(t)
	backing := filepath.Join(d.Dir, "backing")
	must(t, os.Mkdir(backing, 0o700))
	must(t, os.Mkdir(d.DataDir, 0o700))
	root := unlockedNode{&fs.LoopbackNode{RootData: &fs.LoopbackRoot{Path: backing}}}
	server, err := fs.Mount(d.DataDir, root, &fs.Options{MountOptions: fuse.MountOptions{
		DirectMountStrict: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	}})
	must(t, err)
	t.Cleanup(func() {
		stopAndDetach(t, d)
		must(t, server.Unmount())
	})
	d.Restart()

	v := d.Volume("v", faults.RawBlock).Up()
	data := write(t, v)
	const why = "cannot hold back writes: detach the volume first"
	clone := d.Volume("clone", faults.RawBlock).FromVolume(v.ID)
	v.Fails(faults.CreateSnapshot, codes.FailedPrecondition, why)
	v.Fails(faults.CreateVolumeGroupSnapshot, codes.FailedPrecondition, why)
	clone.Fails(create, codes.FailedPrecondition, why)

	v.Do(unpublish, unstage, detach)
	wantData(t, clone.Up(), data)
	clone.Down()
	v.Do(remove)
	d.WantNothingLeft()
}

func TestAnotherProgramsDeadLoopDeviceIsPassedOver(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("v", faults.RawBlock).Up()
	// Its file has the name of our image, on a filesystem that has shut down.
	other := startOnDisk(t, 320<<20, mkfsXFSDisk)
	other.Kill()
	file := filepath.Join(other.DataDir, filepath.Base(imagePath(v)))
	mustPour(t, file, 1<<20)
	held, err := os.Open(run(t, "losetup", "--find", "--show", file))
	must(t, err)
	defer held.Close()
	defer func() { must(t, unix.IoctlSetInt(int(held.Fd()), unix.LOOP_CLR_FD, 0)) }()
	run(t, "xfs_io", "-x", "-c", "shutdown", other.DataDir)

	d.Kill()
	run(t, drivertest.Binary(), "cleanup", "--data-dir", d.DataDir)
	d.Restart()
	v.Down()
	d.WantNothingLeft()
}
