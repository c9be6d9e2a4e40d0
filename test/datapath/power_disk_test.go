//go:build linux

package datapath

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const (
	// The first sectors of a raw block volume hold the witness.
	firstSector, sectors = 256, 64
	oldByte, newByte     = 'o', 'n'
)

// overwrite fills some sectors of a file durably, and then sends other data to the disk with no flush.
func (p *pod) overwrite() {
	p.t.Helper()
	f := p.open("sectors", 0)
	must(p.t, errorOf(f.WriteAt(bytes.Repeat([]byte{oldByte}, sectors*pageSize), firstSector*pageSize)))
	must(p.t, f.Sync())
	must(p.t, errorOf(f.WriteAt(bytes.Repeat([]byte{newByte}, sectors*pageSize), firstSector*pageSize)))
	must(p.t, unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT))
	p.closeFiles()
}

// survivors has a letter for each of overwrite's sectors, none of which may be torn.
func (p *pod) survivors() (letters string) {
	p.t.Helper()
	data := make([]byte, sectors*pageSize)
	must(p.t, errorOf(p.openToRead("sectors").ReadAt(data, firstSector*pageSize)))
	p.closeFiles()
	for sector := range slices.Chunk(data, pageSize) {
		equal(p.t, "bytes like a sector's first", bytes.Count(sector, sector[:1]), pageSize)
		letters += string(sector[:1])
	}
	return letters
}

func TestKeepChoosesTheUnflushedSectors(t *testing.T) {
	on(t, disks, func(t *testing.T, p *pod) {
		cut := func(options string) (survivors string) {
			// A commit of the journal, every few seconds, flushes the disk and so spoils an attempt.
			for attempt := range 3 {
				p.SetRules("none")
				p.overwrite()
				reason := p.SetRules("power-loss "+options).AwaitState("power-loss", faults.Done).Reason
				var lost, unflushed int
				must(t, errorOf(fmt.Sscanf(reason, "lost %d of %d unflushed sectors", &lost, &unflushed)))
				if survivors = p.survivors(); unflushed >= sectors || attempt == 2 {
					equal(t, reason+", with "+survivors, lost >= strings.Count(survivors, string(oldByte)), true)
					break
				}
			}
			p.wantWorking()
			return survivors
		}
		equal(t, "keep=none", cut("keep=none"), strings.Repeat(string(oldByte), sectors))
		equal(t, "keep=all", cut("keep=all"), strings.Repeat(string(newByte), sectors))
		chosen := cut("seed=1")
		equal(t, "a mixture in "+chosen, strings.Contains(chosen, "on") && strings.Contains(chosen, "no"), true)
		equal(t, "the same seed", cut("seed=1"), chosen)
		equal(t, "another seed gives the same", cut("seed=2") == chosen, false)
	})
}

func TestARawDeviceLosesItsPageCacheAndStaysOffWhileItIsOpen(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		open := p.open("", 0)
		must(t, errorOf(open.WriteAt(make([]byte, pageSize), 0)))
		p.SetRules("power-loss keep=all").AwaitState("power-loss", faults.Active)
		wantErrno(t, "fsync", open.Sync(), unix.EIO)
		must(t, errorOf(open.WriteAt(make([]byte, pageSize), pageSize)))
		p.awaitPower("power-loss")

		cached := make([]byte, len(witness))
		must(t, errorOf(p.openToRead("").ReadAt(cached, 0)))
		equal(t, "the witness is whole", bytes.Equal(cached, witness), true)
		p.wantWorking()
	})
}

func TestAPlainRawDeviceGetsTheDiskLayerAtItsNextAttach(t *testing.T) {
	on(t, []setup{block}, func(t *testing.T, p *pod) {
		reason := p.SetRules("power-loss").AwaitState("power-loss", faults.Pending).Reason
		equal(t, reason, strings.Contains(reason, "disk layer"), true)
		p.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume, faults.ControllerUnpublishVolume).Up()
		equal(t, "firings", p.AwaitState("power-loss", faults.Done).Fired, 1)
		p.wantWorking()
	})
}

func TestIgnoredFlushesAreLostInACut(t *testing.T) {
	on(t, disks, func(t *testing.T, p *pod) {
		p.SetRules("ignore-flush")
		must(t, p.write("witness", make([]byte, len(witness))))
		p.SetRules("ignore-flush; power-loss keep=none").AwaitState("power-loss", faults.Done)
		p.wantWorking()
	})
}

func TestACutEndsWhatIsHeld(t *testing.T) {
	for rule, setups := range map[string][]setup{"hung-disk": disks, "hung-io": {layeredExt4}} {
		on(t, setups, func(t *testing.T, p *pod) {
			f, ended := p.open("witness", 0), make(chan error, 1)
			p.SetRules(rule)
			go func() {
				_, err := f.WriteAt(make([]byte, pageSize), 0)
				if err == nil {
					err = f.Sync()
				}
				ended <- err
			}()
			p.AwaitState(rule, faults.Active)
			p.SetRules(rule + "; power-loss")
			testenv.Eventually(t, "the held call ends", func() bool { return len(ended) > 0 })
			wantErrno(t, "the held call", <-ended, unix.EIO)
			p.awaitPower("power-loss")

			// The other rule holds again, now that the filesystem has recovered.
			before := p.Status().Rules[0].Fired
			go func() { ended <- errorOf(p.readDisk()) }()
			testenv.Eventually(t, "a read is held", func() bool { return p.Status().Rules[0].Fired > before })
			p.SetRules("none")
			must(t, <-ended)
			p.wantWorking()
		})
	}
}

func TestAVolumeComesBackOnANewDiskLayer(t *testing.T) {
	for name, replaceLayer := range map[string]func(*pod){
		"lost": func(p *pod) { p.KillLayer() },
		// An ext4 that has yet to grow does so as a copy, on a new device.
		"grown": func(p *pod) { p.Size *= 2; p.Do(faults.ControllerExpandVolume) },
	} {
		t.Run(name, func(t *testing.T) {
			on(t, []setup{diskExt4}, func(t *testing.T, p *pod) {
				p.open("open", 0)
				p.SetRules("power-loss").AwaitState("power-loss", faults.Active)
				replaceLayer(p)
				p.awaitPower("power-loss")
				p.wantWorking()
				equal(t, "it has its size", int64(p.usage().Blocks)*pageSize > p.Size*3/4, true)
				p.SetRules("disk-error op=read")
				wantErrno(t, "a read", errorOf(p.readDisk()), unix.EIO)
				p.SetRules("none")
			})
		})
	}
}

func TestPowerLossKillsTheContainersThatWereGivenARawDevice(t *testing.T) {
	k := startKubelet(t)
	p := k.publish(diskBlock, "data", thePod)
	var device unix.Stat_t
	must(t, unix.Stat(p.Target, &device))
	withNode := func(name string) container {
		return k.run(thePod, name, fmt.Sprintf(`mount -t tmpfs none /dev; mknod /dev/%s b %d %d`, name, unix.Major(device.Rdev), unix.Minor(device.Rdev)))
	}
	idle, privileged, elsewhere := withNode("xvda"), withNode("loop7"), k.run(thePod, "elsewhere", `exec 3<"$1"`, p.Target)
	p.open("", 0) // It stands for a process outside the pod.
	p.SetRules("power-loss").AwaitState("power-loss", faults.Active)
	p.awaitPower("power-loss")
	equal(t, "one that has a node was killed", idle.wasKilled(), true)
	equal(t, "one that has it open was killed", elsewhere.wasKilled(), true)
	equal(t, "one that has all the node's devices was killed", privileged.wasKilled(), false)
	p.wantWorking()
}
