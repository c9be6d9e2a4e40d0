//go:build linux

package datapath

import (
	"bytes"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/storage/room"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// alignedBuffer returns memory that direct I/O accepts.
func alignedBuffer(t *testing.T, size int) []byte {
	t.Helper()
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(buffer)) })
	return buffer
}

// unwrittenPages counts the pages of the image that the node's own disk does not have yet.
func (p *pod) unwrittenPages() uint64 {
	p.t.Helper()
	image, err := os.Open(p.image())
	must(p.t, err)
	defer image.Close()
	var stat unix.Cachestat_t
	must(p.t, unix.Cachestat(uint(image.Fd()), &unix.CachestatRange{}, &stat, 0))
	return stat.Dirty + stat.Writeback
}

func (p *pod) hasDiskLayer() bool {
	return len(testenv.Mounts(p.t, p.Driver.DataDir+"/mounts/"+p.ID+".disk")) > 0
}

func TestTheIdleDiskLayerIsAFaithfulDisk(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		const size, sector = 8 << 20, 512
		random, device := rand.New(rand.NewPCG(1, 0)), p.open("", unix.O_DIRECT)
		model, buffer := make([]byte, size), alignedBuffer(t, size)
		copy(model, witness)
		for step := range 300 {
			// The lengths go from one sector to more than one request can carry.
			length := sector * (1 + random.IntN(1<<random.IntN(13)))
			offset := sector * random.IntN((size-length)/sector)
			part := model[offset:][:length]
			switch random.IntN(5) {
			case 0, 1:
				for i := range part {
					part[i] = byte(step + i/sector)
				}
				must(t, errorOf(device.WriteAt(buffer[:copy(buffer, part)], int64(offset))))
			case 2:
				clear(part)
				mode := []uint32{unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_ZERO_RANGE}[random.IntN(2)]
				must(t, unix.Fallocate(int(device.Fd()), mode|unix.FALLOC_FL_KEEP_SIZE, int64(offset), int64(length)))
			default:
				must(t, errorOf(device.ReadAt(buffer[:length], int64(offset))))
				equal(t, "a read is of what was written", bytes.Equal(buffer[:length], part), true)
			}
		}
		must(t, device.Sync())
		equal(t, "pages that a flush left unwritten", p.unwrittenPages(), 0)
		image, err := os.ReadFile(p.image())
		must(t, err)
		equal(t, "the image is what was written", bytes.Equal(image[:size], model), true)

		output(t, exec.Command("blkdiscard", "--force", p.Target))
		equal(t, "a discard frees the image", room.Allocated(p.image()) < 64<<10, true)
	})
}

func TestAVolumeGetsTheDiskLayerFromItsRulesAsItIsAttached(t *testing.T) {
	on(t, []setup{ext4, block}, func(t *testing.T, p *pod) {
		p.SetRules("disk-error op=flush")
		p.wantDiskErrorPending("no disk layer")
		p.replace()
		p.wantDiskErrorPending("no disk layer")
		p.wantWorking()

		p.Do(drivertest.TearDown[:3]...).Do(drivertest.SetUp[1:]...)
		wantErrno(t, "fsync", p.write("more", witness), unix.EIO)
		p.SetRules(faults.None)
		p.Driver.Reboot()
		p.Do(faults.NodeStageVolume, faults.NodePublishVolume)
		equal(t, "the layer, while it stays attached", p.hasDiskLayer(), true)

		p.Do(drivertest.TearDown[:3]...).Do(drivertest.SetUp[1:]...)
		equal(t, "the layer, once no rule needs it", p.hasDiskLayer(), false)
		p.wantWorking()
	})
}

func TestADiskLayerAndItsDeviceOutliveTheDriver(t *testing.T) {
	on(t, disks, func(t *testing.T, p *pod) {
		devices, server := strings.Join(p.Devices(), " "), p.ServerPID()
		p.Driver.Kill()
		p.wantWorking()
		p.Driver.Restart()
		p.replace()
		p.wantWorking()
		equal(t, "devices", strings.Join(p.Devices(), " "), devices)
		equal(t, "the layer's process", p.ServerPID(), server)

		// A device that is only attached goes with the driver, and comes back with the next.
		p.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume)
		p.Driver.Kill()
		testenv.Eventually(t, "the device clears itself", func() bool { return len(p.Devices()) == 0 })
		p.Driver.Restart()
		p.Do(faults.NodeStageVolume, faults.NodePublishVolume).SetRules("disk-error op=read")
		wantErrno(t, "a read", errorOf(p.readDisk()), unix.EIO)
	})
}

func TestALostDiskLayerIsAwaitingRemountUntilTheNextPod(t *testing.T) {
	for name, lose := range map[string]func(*pod){
		"alone":           func(p *pod) { p.KillLayer() },
		"with the driver": func(p *pod) { p.Driver.Kill(); p.KillLayer(); p.Driver.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			on(t, []setup{diskXFS, diskBlock, layeredExt4.onDiskLayer()}, func(t *testing.T, p *pod) {
				p.SetRules("slow-disk op=read time=1ms")
				p.wantWorking()
				lose(p)
				equal(t, "a read fails", errorOf(p.readDisk()) != nil, true)
				testenv.Eventually(t, "the status tells", func() bool { return p.Status().State == faults.AwaitingRemount })
				before := p.AwaitState("slow-disk", faults.AwaitingRemount).Fired
				equal(t, "the firings are kept", before > 0, true)
				p.At("second").Fails(faults.NodePublishVolume, codes.FailedPrecondition, "once no pod uses it")

				p.replace()
				p.wantWorking()
				equal(t, "the status", p.Status().State, "")
				equal(t, "devices", len(p.Devices()), 1)
				equal(t, "the rule goes on", p.AwaitState("slow-disk", faults.Active).Fired > before, true)

				// A volume whose layer is lost must also come apart.
				p.KillLayer()
			})
		})
	}
}

func TestCleanupFreesTheDevicesOfDiskLayers(t *testing.T) {
	d := drivertest.Start(t)
	for _, s := range disks {
		s.volume(d, "live "+s.String()).WithRules("hung-disk").Up()
		s.volume(d, "lost "+s.String()).Up().KillLayer()
	}
	d.Kill()
	output(t, exec.Command(drivertest.Binary(), "cleanup", "--data-dir", d.DataDir))
	equal(t, "processes", len(testenv.ProcessesNaming(d.DataDir)), 0)
	equal(t, "mounts and devices", len(testenv.Mounts(t, d.Dir))+len(d.Devices("")), 0)
}

func TestTheDiskLayerGrowsWhileItIsBusy(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		reader := inDirectory("/", "while dd if="+p.Target+" of=/dev/null bs=4k count=9999 iflag=direct 2>/dev/null; do :; done")
		reader.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
		must(t, reader.Start())
		defer reader.Wait()                                //nolint:errcheck // It is killed.
		defer unix.Kill(-reader.Process.Pid, unix.SIGKILL) //nolint:errcheck // It may have failed.
		device, page := p.open("", unix.O_DIRECT), alignedBuffer(t, pageSize)
		for range 10 {
			p.Size += 1 << 20
			p.Do(faults.ControllerExpandVolume)
			must(t, errorOf(device.ReadAt(page, p.Size-pageSize)))
		}
	})
}
