package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// nodeDisk is a driver whose data directory is a filesystem of its own.
type nodeDisk struct {
	*drivertest.Driver
	t *testing.T
}

// startOnDisk starts a driver on a new disk, made by the given mkfs command.
func startOnDisk(t *testing.T, size int64, mkfs string, flags ...string) nodeDisk {
	t.Helper()
	d := drivertest.New(t, flags...)
	disk := filepath.Join(d.Dir, "disk")
	must(t, errors.Join(os.Mkdir(d.DataDir, 0o700), os.WriteFile(disk, nil, 0o600), os.Truncate(disk, size)))
	command := append(strings.Fields(mkfs), disk)
	run(t, command[0], command[1:]...)
	run(t, "mount", "-o", "loop", disk, d.DataDir)
	t.Cleanup(func() {
		stopAndDetach(t, d)
		must(t, unix.Unmount(d.DataDir, unix.MNT_DETACH))
	})
	d.Restart()
	return nodeDisk{d, t}
}

// stopAndDetach frees the devices that a failed test leaves. It must come before
// the data directory is unmounted, after which nothing shows whose they are.
func stopAndDetach(t *testing.T, d *drivertest.Driver) {
	t.Helper()
	d.Kill()
	if !t.Failed() {
		return
	}
	for _, path := range d.Devices("") {
		must(t, loop.Release(path))
	}
}

const (
	mkfsExt4Disk = "mkfs.ext4 -q -m0 -b4096"
	mkfsXFSDisk  = "mkfs.xfs -q"
)

func (d nodeDisk) space() (free, total int64) {
	var stat unix.Statfs_t
	must(d.t, unix.Statfs(d.DataDir, &stat))
	return int64(stat.Bavail) * stat.Bsize, int64(stat.Blocks) * stat.Bsize
}

// leave takes up all but this much of the disk, with blocks that are never
// written. If that is nothing, it also takes what only small files can get.
func (d nodeDisk) leave(bytes int64) {
	d.t.Helper()
	filler, err := os.OpenFile(filepath.Join(d.DataDir, "filler"), os.O_CREATE|os.O_WRONLY, 0o600)
	must(d.t, err)
	defer filler.Close()
	for step := int64(1 << 30); step >= 4096; {
		end, err := filler.Seek(0, unix.SEEK_END)
		must(d.t, err)
		if free, _ := d.space(); free-step < bytes || unix.Fallocate(int(filler.Fd()), 0, end, step) != nil {
			step /= 2
		}
	}
	for err := error(nil); bytes == 0 && err == nil; {
		var crumb *os.File
		if crumb, err = os.CreateTemp(d.DataDir, "filler"); err == nil {
			_, err = crumb.WriteString("crumb")
			crumb.Close()
		}
	}
}

func (d nodeDisk) empty() {
	fillers, _ := filepath.Glob(filepath.Join(d.DataDir, "filler*"))
	for _, filler := range fillers {
		must(d.t, os.Remove(filler))
	}
}

// keptFree is the floor of the tests that count on an exact amount of room.
const keptFree = 96 << 20

var keepFree = "--keep-free=" + strconv.Itoa(keptFree)

// leaveRoom fills the disk until a driver with keepFree has this much room for new work.
func (d nodeDisk) leaveRoom(bytes int64) {
	d.t.Helper()
	free, total := d.space()
	kept := keptFree + min(total/20, 2<<30)
	want(d.t, free > kept+bytes, "a disk with more room than that")
	d.leave(kept + bytes)
}

func healthReasons(t *testing.T, v *drivertest.Volume) (reasons []string) {
	t.Helper()
	response, err := v.Driver.NodeGetVolumeHealth(t.Context(), &csi.NodeGetVolumeHealthRequest{VolumeId: v.ID})
	must(t, err)
	for _, entry := range response.GetVolumeHealth().GetHealthStatuses() {
		reasons = append(reasons, entry.GetReason())
	}
	return reasons
}

// pour writes to a file as fast as it can, up to a limit, and then syncs it.
func pour(path string, most int64) (written int64, writeErr, syncErr error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return 0, err, nil
	}
	defer file.Close()
	data := slices.Repeat([]byte{1}, 1<<20)
	for written < most && writeErr == nil {
		var n int
		n, writeErr = file.Write(data)
		written += int64(n)
	}
	return written, writeErr, file.Sync()
}

func mustPour(t *testing.T, path string, bytes int64) {
	t.Helper()
	_, writeErr, syncErr := pour(path, bytes)
	must(t, errors.Join(writeErr, syncErr))
}

func TestWhatIsTornDownOrHealedOnAFullDiskStaysSo(t *testing.T) {
	for name, mkfs := range map[string]string{"ext4": mkfsExt4Disk, "xfs": mkfsXFSDisk} {
		t.Run(name, func(t *testing.T) {
			d := startOnDisk(t, 320<<20, mkfs)
			healed := d.Volume("healed", faults.Ext4).WithRules("error rpc=ControllerPublishVolume").Do(create)
			detached, left := d.Volume("detached", faults.RawBlock).Up(), d.Volume("left", faults.RawBlock).Up()
			d.leave(0)
			// Enough changes to outgrow any block, and to have the journal rewritten.
			for i := range 300 {
				healed.SetRules("error rpc=ControllerPublishVolume times=" + strconv.Itoa(i+1))
				detached.SetRules("error rpc=ControllerPublishVolume times=" + strconv.Itoa(i+1))
				if i%50 == 0 {
					d.leave(0)
				}
			}
			// These must do with no spare, as when another writer has taken it.
			must(t, os.RemoveAll(filepath.Join(d.DataDir, "spare")))
			d.leave(0)
			healed.SetRules("")
			detached.Do(unpublish, unstage, detach)
			d.Kill()
			d.leave(0)
			want(t, strings.Contains(run(t, drivertest.Binary(), "cleanup", "--data-dir", d.DataDir), left.ID), "cleanup to free a device")
			d.leave(0)
			d.Restart()

			want(t, len(detached.Devices()) == 0, "the volume detached still")
			healed.Do(attach, detach, remove)
			detached.Do(remove)
			left.Down()
			d.WantNothingLeft()
		})
	}
}

func TestTheDriverStartsOnAFullXFSDisk(t *testing.T) {
	d := startOnDisk(t, 320<<20, mkfsXFSDisk)
	v := d.Volume("v", faults.Ext4).Do(create)
	d.leave(0)
	d.Kill()
	run(t, drivertest.Binary(), "cleanup", "--data-dir", d.DataDir)
	d.Restart()
	v.Do(remove)
	d.WantNothingLeft()
}

func TestCopiesThatFitSucceedAndTheRestAreRefused(t *testing.T) {
	const size, copies, fit = 48 << 20, 8, 3
	for name, start := range map[string]func(d nodeDisk, source *drivertest.Volume, name string) (*drivertest.Volume, faults.RPC){
		"restores": func(d nodeDisk, source *drivertest.Volume, name string) (*drivertest.Volume, faults.RPC) {
			return d.Volume(name, faults.RawBlock).FromSnapshot(source.SnapshotID()), create
		},
		"snapshots": func(d nodeDisk, source *drivertest.Volume, name string) (*drivertest.Volume, faults.RPC) {
			return d.Volume(name, faults.RawBlock).FromVolume(source.ID).Do(create), faults.CreateSnapshot
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := startOnDisk(t, 900<<20, mkfsExt4Disk, keepFree)
			source, neighbour := d.Volume("source", faults.RawBlock).Up(), d.Volume("neighbour", faults.Ext4).Up()
			mustPour(t, source.DataPath(), size)
			source.Do(unpublish, unstage, detach, faults.CreateSnapshot)
			volumes, rpc := make([]*drivertest.Volume, copies), create
			for i := range volumes {
				volumes[i], rpc = start(d, source, fmt.Sprint("copy", i))
			}
			d.leaveRoom(fit*size + size/2)

			var results []<-chan error
			for _, v := range volumes {
				results = append(results, begin(t.Context(), v, rpc))
			}
			made := 0
			for _, result := range results {
				write(t, neighbour)
				if err := <-result; err != nil {
					drivertest.WantError(t, err, codes.ResourceExhausted, "the disk of node node1 is too full")
				} else {
					made++
				}
			}
			want(t, made == fit, fmt.Sprintf("%d copies, not %d", fit, made))
			wantData(t, neighbour, write(t, neighbour))
			neighbour.Down()
			for _, v := range slices.Concat(volumes, []*drivertest.Volume{source}) {
				v.Do(faults.DeleteSnapshot, remove)
			}
			d.WantNothingLeft()
		})
	}
}

func TestFormattingAndGrowingNeedRoomForTheirMetadata(t *testing.T) {
	d := startOnDisk(t, 640<<20, mkfsExt4Disk, keepFree)
	grown := d.Volume("grown", faults.XFS).Up()
	data := write(t, grown)
	d.leaveRoom(100 << 20)
	huge := d.Volume("huge", faults.XFS)
	huge.Size = 1 << 40
	huge.Fails(create, codes.ResourceExhausted, "and this needs 516 MiB")

	grown.Size = 1 << 40
	grown.Do(faults.ControllerExpandVolume).Fails(faults.NodeExpandVolume, codes.FailedPrecondition, "too full")
	wantData(t, grown, data)
	wantData(t, grown.Do(unpublish, unstage, stage, publish), data)
	grown.Fails(faults.NodeExpandVolume, codes.FailedPrecondition, "too full")
	grown.Down()

	huge = d.Volume("huge", faults.Ext4)
	huge.Size = 1 << 40
	huge.Up().Down()
	d.WantNothingLeft()
}

func TestExt4IsMountedAtItsOldSizeUntilThereIsRoomToGrowIt(t *testing.T) {
	d := startOnDisk(t, 640<<20, mkfsExt4Disk, keepFree)
	v := d.Volume("v", faults.Ext4)
	v.Size = 256 << 20
	data := write(t, v.Up())
	mustPour(t, filepath.Join(v.Target, "big"), 32<<20)
	v.Size = 1 << 40
	v.Do(unpublish, unstage, faults.ControllerExpandVolume)

	d.leaveRoom(16 << 20)
	wantData(t, v.Do(stage, publish), data)
	v.Fails(faults.NodeExpandVolume, codes.FailedPrecondition, "too full")
	want(t, available(t, v) < 256<<20, "the old size")

	d.empty()
	wantData(t, v.Do(unpublish, publish, faults.NodeExpandVolume), data)
	want(t, available(t, v) > 1<<39, "the new size")
	v.Down()
	d.WantNothingLeft()
}

// available returns the free space that a pod sees.
func available(t *testing.T, v *drivertest.Volume) int64 {
	t.Helper()
	var stat unix.Statfs_t
	must(t, unix.Statfs(v.Target, &stat))
	return int64(stat.Bavail) * stat.Bsize
}

func TestADiskThatIsNearKubeletsThresholdsWithoutVolumesIsUsable(t *testing.T) {
	d := startOnDisk(t, 72<<30, mkfsXFSDisk)
	_, total := d.space()
	for _, percent := range []int64{16, 13, 11, 6} {
		d.leave(total * percent / 100)
		d.Volume("v", faults.Ext4).Up().Down()
	}
	d.leave(2 << 30)
	d.Volume("v", faults.Ext4).Fails(create, codes.ResourceExhausted, "set the driver's --keep-free lower")
	d.WantNothingLeft()
}

func TestXFSVolumesOnADiskWithLargeSectors(t *testing.T) {
	d := startOnDisk(t, 640<<20, mkfsXFSDisk+" -s size=4096")
	// The filesystem reports its device's sectors, so it needs such a device too.
	d.Kill()
	must(t, unix.Unmount(d.DataDir, 0))
	device := run(t, "losetup", "--find", "--show", "--sector-size", "4096", filepath.Join(d.Dir, "disk"))
	run(t, "mount", device, d.DataDir)
	run(t, "losetup", "--detach", device) // Which takes effect once it is unmounted.
	d.Restart()
	for _, name := range []string{"by mkfs", "from its template"} {
		v := d.Volume(name, faults.XFS).Up()
		wantData(t, v, write(t, v))
		v.Down()
	}
	d.WantNothingLeft()
}
