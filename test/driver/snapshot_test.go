package driver

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestRestoresAndClonesMountBesideTheirSource(t *testing.T) {
	withAndWithoutDiskLayer(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		source := d.Volume("source", kind).Up()
		old := write(t, source)
		source.Do(faults.CreateSnapshot)
		data := write(t, source)

		clone := d.Volume("clone", kind).FromVolume(source.ID).Up()
		wantData(t, clone, data)
		write(t, clone)
		wantData(t, source, data)
		source.Down()
		d.Restart()

		restore := d.Volume("restore", kind).FromSnapshot(source.SnapshotID())
		restore.Size /= 2
		restore.Fails(create, codes.OutOfRange, "less than the source's")
		restore.Size *= 8
		wantData(t, restore.Up(), old)
		want(t, capacity(t, restore) > restore.Size*3/4, "a restore that fills its larger volume")

		source.Do(faults.DeleteSnapshot)
		restore.Down()
		clone.Down()
	})
}

func allocated(t *testing.T, path string) int64 {
	t.Helper()
	var stat unix.Stat_t
	must(t, unix.Stat(path, &stat))
	return stat.Blocks * 512
}

func TestACopyHoldsOnlyTheDataInUse(t *testing.T) {
	withAndWithoutDiskLayer(t, filesystems, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		source := d.Volume("source", kind)
		source.Size = 10 << 30
		data := write(t, source.Up())
		deleted := filepath.Join(source.Target, "deleted")
		run(t, "dd", "if=/dev/urandom", "of="+deleted, "bs=1M", "count=64", "conv=fsync")
		must(t, os.Remove(deleted))
		testenv.Eventually(t, "the space to be freed", func() bool {
			run(t, "sync", "-f", source.Target)
			bytes, _ := usage(t, source)
			return bytes.GetUsed() < 200<<20
		})

		clone := d.Volume("clone", kind).FromVolume(source.ID)
		clone.Size = source.Size
		want(t, allocated(t, imagePath(clone.Do(create))) < 32<<20, "a clone without the deleted file")
		wantData(t, clone.Up(), data)
		clone.Down()
		source.Down()
	})
}

// slots are far apart, so that a copy reaches them at different times.
var slots = []int64{0, 40 << 20}

// countInOrder writes a rising number to each slot of each volume in turn, and
// waits for each write to be durable. It returns how far it has got.
func countInOrder(t *testing.T, volumes []*drivertest.Volume) (progress *atomic.Uint64, stop func()) {
	t.Helper()
	var files []*os.File
	for _, v := range volumes {
		run(t, "dd", "if=/dev/zero", "of="+v.DataPath(), "bs=1M", "count=41", "conv=fsync")
		file, err := os.OpenFile(v.DataPath(), os.O_WRONLY|os.O_SYNC, 0)
		must(t, err)
		files = append(files, file)
	}
	progress = new(atomic.Uint64)
	var stopped atomic.Bool
	result := make(chan error)
	go func() {
		var err error
		for n := uint64(1); err == nil && !stopped.Load(); n++ {
			for _, file := range files {
				for _, slot := range slots {
					_, failure := file.WriteAt(binary.BigEndian.AppendUint64(nil, n), slot)
					err = errors.Join(err, failure)
				}
			}
			progress.Store(n)
		}
		for _, file := range files {
			err = errors.Join(err, file.Close())
		}
		result <- err
	}()
	return progress, func() {
		stopped.Store(true)
		must(t, <-result)
	}
}

func TestAGroupSnapshotIsOfOneInstantWhileBeingWrittenTo(t *testing.T) {
	withAndWithoutDiskLayer(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		sources := []*drivertest.Volume{d.Volume("a", kind).Up(), d.Volume("b", kind).Up()}
		progress, stop := countInOrder(t, sources)
		testenv.Eventually(t, "the writer to start", func() bool { return progress.Load() > 3 })
		acknowledged := progress.Load()
		response, err := d.CreateVolumeGroupSnapshot(t.Context(), &csi.CreateVolumeGroupSnapshotRequest{
			Name: "group", SourceVolumeIds: []string{sources[0].ID, sources[1].ID},
		})
		must(t, err)
		afterwards := progress.Load()
		testenv.Eventually(t, "the writer to go on", func() bool { return progress.Load() > afterwards+1 })
		stop()

		var counts []uint64
		for _, source := range sources {
			for _, member := range response.GetGroupSnapshot().GetSnapshots() {
				if member.GetSourceVolumeId() == source.ID {
					restore := d.Volume("restore", kind).FromSnapshot(member.GetSnapshotId()).Up()
					data := read(t, restore.DataPath(), 41<<20)
					for _, slot := range slots {
						counts = append(counts, binary.BigEndian.Uint64(data[slot:]))
					}
					restore.Down()
				}
			}
			source.Down()
		}
		for i := range 3 {
			if counts[i] < counts[i+1] || counts[0] > counts[3]+1 || counts[3] < acknowledged {
				t.Fatalf("the slots hold %d, which they never did at once after %d", counts, acknowledged)
			}
		}
		_, err = d.DeleteVolumeGroupSnapshot(t.Context(), &csi.DeleteVolumeGroupSnapshotRequest{
			GroupSnapshotId: response.GetGroupSnapshot().GetGroupSnapshotId(),
		})
		must(t, err)
	})
}

func TestKillingTheDriverInASnapshotLetsTheWriterGoOn(t *testing.T) {
	on(t, allKinds, func(t *testing.T, d *drivertest.Driver, kind faults.Filesystem) {
		v := d.Volume("v", kind).Up()
		progress, stop := countInOrder(t, []*drivertest.Volume{v})
		copyPath := filepath.Join(d.DataDir, "snapshots", v.SnapshotID()+".img.new")
		// The copy is short, so it may take a few attempts to catch one half done.
		for caught := false; !caught; {
			result := begin(t.Context(), v, faults.CreateSnapshot)
			for stat := new(unix.Stat_t); len(result) == 0 && !caught; {
				caught = unix.Stat(copyPath, stat) == nil && stat.Blocks > 0
			}
			if !caught {
				must(t, <-result)
				v.Do(faults.DeleteSnapshot)
			}
		}
		d.Kill()
		atDeath := progress.Load()
		testenv.Eventually(t, "the writer to go on with no driver", func() bool { return progress.Load() > atDeath+1 })
		stop()
		d.Restart()
		v.Do(faults.CreateSnapshot, faults.DeleteSnapshot).Down()
	})
}

func TestACopyOfAFaultedVolumeIsHealthy(t *testing.T) {
	for rule, calls := range map[string][]faults.RPC{
		"disk-full": nil, "inodes-full": nil, "read-only": nil,
		"bad-superblock": {unpublish, unstage}, "fsck-errors": {unpublish, unstage},
	} {
		t.Run(rule, func(t *testing.T) {
			d := drivertest.Start(t)
			source := d.Volume("source", faults.Ext4).Up()
			data := write(t, source)
			if source.Do(calls...).SetRules(rule); calls != nil {
				want(t, source.Call(t.Context(), stage) != nil, "the source to be damaged")
			}
			source.AwaitState(rule, faults.Active)
			source.Do(faults.CreateSnapshot)
			for _, v := range []*drivertest.Volume{
				d.Volume("clone", faults.Ext4).FromVolume(source.ID), d.Volume("restore", faults.Ext4).FromSnapshot(source.SnapshotID()),
			} {
				wantData(t, v.Up(), data)
				must(t, os.WriteFile(filepath.Join(v.Target, "new"), data, 0o600))
				want(t, len(v.Status().Rules) == 0, "no rule on the copy")
				v.Down()
			}
			source.SetRules(faults.None).Do(faults.DeleteSnapshot).Down()
			d.WantNothingLeft()
		})
	}
}
