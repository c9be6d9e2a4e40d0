package driver

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestTheVolumeThatFillsTheNodesDiskFailsAlone(t *testing.T) {
	for kind, refusal := range map[faults.Filesystem]error{faults.Ext4: unix.ENOSPC, faults.XFS: unix.ENOSPC, faults.RawBlock: unix.EPERM} {
		t.Run(string(kind), func(t *testing.T) {
			const threshold = 7 << 30
			d := startOnDisk(t, 48<<30, mkfsXFSDisk, "--keep-free", "7Gi")
			greedy, neighbour := d.Volume("greedy", kind), d.Volume("neighbour", faults.Ext4)
			greedy.Size, neighbour.Size = 20<<30, 20<<30
			greedy.Up()
			neighbour.Up()
			d.leave(threshold + 1200<<20)
			d.Restart() // The guard would otherwise be a while in noticing that.

			written, writeErr, syncErr := pour(greedy.DataPath(), 1400<<20)
			want(t, errors.Is(writeErr, refusal) && syncErr == nil, fmt.Sprintf("%v, but got %v and %v", refusal, writeErr, syncErr))
			free, _ := d.space()
			want(t, written > 100<<20 && free > threshold, fmt.Sprintf("the room used and no more, but %d was written and %d is free", written, free))
			wantData(t, neighbour, write(t, neighbour))
			want(t, len(healthReasons(t, neighbour)) == 0, "a healthy neighbour")
			want(t, slices.Equal(healthReasons(t, greedy), []string{"NodeDiskFull"}), "health to say why")

			d.Restart()
			want(t, slices.Equal(healthReasons(t, greedy), []string{"NodeDiskFull"}), "the limit to outlast the driver")
			d.empty()
			testenv.Eventually(t, "the volume to have all its space again", func() bool {
				if kind == faults.RawBlock {
					return run(t, "blockdev", "--getro", greedy.Target) == "0"
				}
				var stat unix.Statfs_t
				return unix.Statfs(greedy.Target, &stat) == nil && int64(stat.Bavail)*stat.Bsize > 15<<30
			})
			want(t, len(healthReasons(t, greedy)) == 0, "a healthy volume")
			wantData(t, greedy, write(t, greedy))
			greedy.Down()
			neighbour.Down()
			d.WantNothingLeft()
		})
	}
}

func TestDeletingFilesGivesTheNodeItsRoomBack(t *testing.T) {
	for _, c := range []struct {
		kind      faults.Filesystem
		diskLayer string
	}{{faults.Ext4, "auto"}, {faults.XFS, "auto"}, {faults.Ext4, "always"}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			d := startOnDisk(t, 1<<30, mkfsExt4Disk, "--keep-free", "600Mi")
			v := d.Volume("v", c.kind)
			v.Parameters[faults.DiskLayerKey] = c.diskLayer
			v.Size = 4 << 30
			v.Up()
			kept := write(t, v)
			before, _ := d.space()
			// The blocks of this file are free, though still in the image, when the limit comes.
			big := filepath.Join(v.Target, "big")
			mustPour(t, big, 64<<20)
			must(t, os.Remove(big))

			_, writeErr, syncErr := pour(big, 1<<30)
			want(t, errors.Is(writeErr, unix.ENOSPC) && syncErr == nil, fmt.Sprintf("ENOSPC, but got %v and %v", writeErr, syncErr))
			must(t, os.Remove(big))
			testenv.Eventually(t, "the node to have its room back", func() bool {
				free, _ := d.space()
				return free > before-16<<20 && len(healthReasons(t, v)) == 0
			})
			d.Volume("new", faults.Ext4).Do(create, remove)
			wantData(t, v.Do(unpublish, unstage, stage, publish), kept)

			_, writeErr, _ = pour(big, 1<<30)
			want(t, errors.Is(writeErr, unix.ENOSPC), "ENOSPC again")
			v.Down() // With the limit in force.
			d.WantNothingLeft()
		})
	}
}

func TestVolumesThatFillTheDiskTogetherShareWhatIsLeft(t *testing.T) {
	for _, kind := range filesystems {
		t.Run(string(kind), func(t *testing.T) {
			d := startOnDisk(t, 2<<30, mkfsExt4Disk, "--keep-free", "1200Mi")
			var volumes []*drivertest.Volume
			for i := range 3 {
				v := d.Volume(fmt.Sprint("v", i), kind)
				v.Size = 100 << 30
				volumes = append(volumes, v.Up())
			}
			var writers errgroup.Group
			for _, v := range volumes {
				writers.Go(func() error {
					if _, writeErr, syncErr := pour(v.DataPath(), 1<<30); !errors.Is(writeErr, unix.ENOSPC) || syncErr != nil {
						return fmt.Errorf("want ENOSPC and a sync that works: %w", errors.Join(writeErr, syncErr))
					}
					return nil
				})
			}
			must(t, writers.Wait())
			free, _ := d.space()
			want(t, free > 1<<30, fmt.Sprintf("about what was to be kept free, not %d", free))
			for _, v := range volumes {
				v.Down()
			}
			d.WantNothingLeft()
		})
	}
}

// startLimited returns a volume that the guard has limited. Emptying the disk lifts that.
func startLimited(t *testing.T, kind faults.Filesystem) (nodeDisk, *drivertest.Volume) {
	t.Helper()
	d := startOnDisk(t, 4<<30, mkfsExt4Disk, "--keep-free", "1Gi")
	v := d.Volume("v", kind)
	v.Size = 2 << 30
	v.Up()
	d.leave(1<<30 + 128<<20)
	d.Restart() // The guard would otherwise be a while in noticing that.
	_, writeErr, _ := pour(filepath.Join(v.Target, "big"), 1<<30)
	want(t, errors.Is(writeErr, unix.ENOSPC), fmt.Sprint("ENOSPC, but got ", writeErr))
	return d, v
}

func TestDiskFullWaitsForALimitToLift(t *testing.T) {
	d, v := startLimited(t, faults.Ext4)
	rule := v.SetRules("disk-full").AwaitState("disk-full", faults.Pending)
	want(t, strings.Contains(fmt.Sprint(rule), "nearly full"), fmt.Sprint("the reason, in ", rule))
	d.empty()
	v.AwaitState("disk-full", faults.Active)
	want(t, available(t, v) < 1<<20, "a full volume")
	v.SetRules("")
	want(t, available(t, v) > 1<<30, "no limit")
	v.Down()
	d.WantNothingLeft()
}

func TestALimitOutlastsTheLossOfTheStagingMount(t *testing.T) {
	d, v := startLimited(t, faults.XFS)
	v.SetRules("missing-staging-device").At("second").Fails(publish, codes.Internal, "does not exist")
	want(t, available(t, v) < 256<<20, "the limit still")
	v.SetRules("")
	d.empty()
	testenv.Eventually(t, "the limit to lift", func() bool { return available(t, v) > 1<<30 })
	v.Down()
	d.WantNothingLeft()
}
