//go:build linux

package datapath

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/storage/loop"
	"github.com/faultcsi/faultcsi/internal/storage/room"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func (p *pod) blockdev(question, device string) string {
	p.t.Helper()
	return output(p.t, exec.Command("blockdev", question, device))
}

func (p *pod) wantDeviceSize(size int64) {
	p.t.Helper()
	equal(p.t, "the device's size", p.blockdev("--getsize64", p.Target), fmt.Sprint(size))
}

func (p *pod) wantFailedDevice(size int64) {
	p.t.Helper()
	p.wantDeviceSize(size)
	wantErrno(p.t, "a direct read", errorOf(p.readDisk()), unix.EIO)
	wantErrno(p.t, "a buffered read", errorOf(p.openToRead("").ReadAt(make([]byte, 1), size-1)), unix.EIO)
	if p.ReadOnly {
		return
	}
	wantErrno(p.t, "a synced write", p.write("", make([]byte, pageSize)), unix.EIO)
	aligned, err := unix.Mmap(-1, 0, pageSize, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(p.t, err)
	wantErrno(p.t, "a direct write", errorOf(p.open("", unix.O_DIRECT).Write(aligned)), unix.EIO)
	must(p.t, unix.Munmap(aligned))
}

// beside publishes the volume for a second pod, until the test ends.
func (p *pod) beside(name string, readOnly bool) *pod {
	other := &pod{Volume: p.At(name), setup: p.setup, t: p.t}
	other.ReadOnly = readOnly
	other.Do(faults.NodePublishVolume)
	p.t.Cleanup(func() {
		other.closeFiles()
		other.Do(faults.NodeUnpublishVolume)
	})
	return other
}

func (p *pod) image() string { return filepath.Join(p.Driver.DataDir, "volumes", p.ID+".img") }

func TestDiskFailureOfARawDevice(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		open := p.open("", 0)
		p.SetRules("disk-failure")
		p.wantFailedDevice(p.Size)
		p.Driver.Restart()
		p.wantFailedDevice(p.Size)
		reader := p.beside("reader", true)
		reader.wantFailedDevice(p.Size)

		p.SetRules("none")
		must(t, errorOf(open.WriteAt([]byte("x"), p.Size-1)))
		must(t, errorOf(reader.readDisk()))
		p.wantWorking()
	})
}

func TestAFailedRawDeviceIsCopiedAndGrowsOnHealing(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		size := p.Size
		p.SetRules("disk-failure")
		p.Size *= 2
		p.Do(faults.ControllerExpandVolume, faults.NodeExpandVolume)
		p.wantFailedDevice(size)

		clone := &pod{Volume: block.volume(p.Driver, "clone").FromVolume(p.ID), setup: block, t: t}
		clone.Size = p.Size
		clone.Up()
		clone.wantWorking()
		clone.Down()

		p.SetRules("none")
		p.wantDeviceSize(p.Size)
		p.Size *= 2
		p.Do(faults.ControllerExpandVolume, faults.NodeExpandVolume)
		p.wantDeviceSize(p.Size)
		p.wantWorking()
	})
}

func TestAFailedRawDeviceLeavesNothingAfterARebootOrACleanup(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		p.SetRules("disk-failure")
		p.Driver.Reboot()
		p.Up().AwaitState("disk-failure", faults.Active)
		p.wantFailedDevice(p.Size)

		p.closeFiles()
		p.Driver.Kill()
		output(t, exec.Command(p.Driver.Program, "cleanup", "--data-dir", p.Driver.DataDir))
		equal(t, "devices", len(p.Devices()), 0)
		p.Driver.Restart()
		p.SetRules("none").Up()
		p.wantWorking()
	})
}

func TestAnUnstagedRawDeviceGoesWithTheDriver(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		p.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume).Driver.Kill()
		testenv.Eventually(t, "the devices to clear themselves", func() bool { return len(p.Devices()) == 0 })
		p.Driver.Restart()
	})
}

func TestADiscardOfARawDeviceReachesTheImage(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		output(t, exec.Command("blkdiscard", p.Target))
		equal(t, "the image's bytes", room.Allocated(p.image()), 0)
	})
}

// The first release gave a pod the image's own loop device, with kubelet's on top of it.
func TestARawDeviceWithNoCoverServesItsPodsAndGetsOneForTheNext(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		p.Driver.Kill()
		must(t, unix.Unmount(p.Target, 0))
		must(t, loop.Release(p.Devices()[0]))
		testenv.Eventually(t, "the devices to go", func() bool { return len(p.Devices()) == 0 })
		bare, err := loop.Attach(p.image(), false)
		must(t, err)
		must(t, bare.SetPinned(true))
		must(t, unix.Mount(bare.Path(), p.Target, "", unix.MS_BIND, ""))
		kubelets, err := loop.Attach(bare.Path(), false)
		must(t, err)
		must(t, kubelets.SetPinned(true))
		must(t, kubelets.Close())
		must(t, bare.Close())
		p.Driver.Restart()

		second := p.At("second").Do(faults.NodePublishVolume)
		first, _ := os.Stat(p.Target)
		other, _ := os.Stat(second.Target)
		equal(t, "both pods have one device", os.SameFile(first, other), true)
		second.Do(faults.NodeUnpublishVolume)
		p.SetRules("disk-failure")
		p.wantDeviceSize(0)
		p.SetRules("none")
		p.wantWorking()

		p.replace()
		p.SetRules("disk-failure")
		p.wantFailedDevice(p.Size)
	})
}
