//go:build linux

package datapath

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func (p *pod) awaitFired(times int64) {
	p.t.Helper()
	testenv.Eventually(p.t, "the rule fires", func() bool { return p.Status().Rules[0].Fired >= times })
}

// startWriter returns once a rule holds up the writer, which has one byte to write.
func (p *pod) startWriter(rule string) *exec.Cmd {
	p.t.Helper()
	p.SetRules(rule)
	writer := p.command("exec dd if=witness of=held bs=1 count=1 status=none")
	must(p.t, writer.Start())
	p.awaitFired(1)
	return writer
}

func TestTheLayerComesWithARuleAndGoesWithIt(t *testing.T) {
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		equal(t, "a healthy volume", p.usage().Type, unix.EXT4_SUPER_MAGIC)
		p.SetRules("io-error after=1h").AwaitState("io-error", faults.Pending)
		p.replace()
		equal(t, "with a rule", p.usage().Type, unix.FUSE_SUPER_MAGIC)
		p.wantWorking()
		p.AwaitState("io-error", faults.Armed)
		p.SetRules("none")
		p.replace()
		equal(t, "healed", p.usage().Type, unix.EXT4_SUPER_MAGIC)
	})
}

func TestAnInlineVolumeGetsTheLayerFromItsRules(t *testing.T) {
	d := drivertest.Start(t)
	v := d.Volume("unused", faults.Ext4)
	v.ID = "csi-0123"
	must(t, errorOf(d.NodePublishVolume(t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.ID, TargetPath: v.Target, VolumeCapability: v.Capability,
		VolumeContext: map[string]string{"csi.storage.k8s.io/ephemeral": "true", faults.RulesKey: "io-error errno=EDQUOT op=write"},
	})))
	wantErrno(t, "write", os.WriteFile(v.Target+"/new", witness, 0o600), unix.EDQUOT)
	v.Do(faults.NodeUnpublishVolume)
	d.WantNothingLeft()
}

func TestTwoPodsShareOneLayer(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		reader := p.At("reader")
		reader.ReadOnly = true
		reader.Do(faults.NodePublishVolume)
		must(t, unix.Flock(int(p.open("witness", 0).Fd()), unix.LOCK_EX))
		equal(t, "the other pod's lock", output(t, inDirectory(reader.Target, "flock -n witness true || echo refused")), "refused")
		wantErrno(t, "a read-only target", os.WriteFile(reader.Target+"/new", nil, 0o600), unix.EROFS)
		reader.Do(faults.NodeUnpublishVolume)
		p.wantWorking()
	})
}

func TestIOError(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		log, other := p.open("1.wal", 0), p.open("witness", 0)
		p.SetRules("io-error op=fsync path=*.wal; io-error errno=ENOTSUP op=link; io-error errno=ESTALE op=read path=witness")
		must(t, errorOf(log.WriteString("x")))
		wantErrno(t, "fsync", log.Sync(), unix.EIO)
		must(t, other.Sync())
		wantErrno(t, "link", os.Link(log.Name(), p.path("link")), unix.ENOTSUP)
		wantErrno(t, "read", errorOf(other.Read(make([]byte, 1))), unix.ESTALE)

		p.SetRules("io-error errno=EACCES")
		wantErrno(t, "any operation", errorOf(log.Stat()), unix.EACCES)
		must(t, errorOf(os.Stat(p.Target)))
		p.usage()
		p.SetRules("io-error op=stat,statfs")
		wantErrno(t, "the root, when named", errorOf(os.Stat(p.Target)), unix.EIO)
		p.Do(faults.NodePublishVolume, faults.NodeGetVolumeStats)

		p.SetRules("none")
		must(t, log.Sync())
		p.wantWorking()
	})
}

func TestFileRulesCountCalls(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		open := p.open("witness", 0)
		failures := func(rule string, reads int) (failed []int) {
			p.SetRules("none").SetRules(rule)
			for i := range reads {
				if errorOf(open.ReadAt(make([]byte, pageSize), 0)) != nil {
					failed = append(failed, i)
				}
			}
			return failed
		}
		equal(t, "failed reads", slices.Equal(failures("io-error op=read skip=2 times=3", 9), []int{2, 3, 4}), true)
		equal(t, "firings", p.AwaitState("io-error", faults.Done).Fired, 3)
		const random = "io-error op=read probability=0.5 seed=7"
		first := failures(random, 40)
		equal(t, "some fail, and the same again", len(first) > 5 && len(first) < 35 && slices.Equal(failures(random, 40), first), true)
	})
}

func TestAFileRulesAfterStartsWithNoOperation(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		mapping, err := unix.Mmap(int(p.open("witness", 0).Fd()), 0, pageSize, unix.PROT_READ, unix.MAP_SHARED)
		must(t, err)
		defer func() { must(t, unix.Munmap(mapping)) }()
		equal(t, "the mapping", mapping[0], witness[0])
		p.SetRules("bad-read after=200ms for=2s")
		testenv.Eventually(t, "the mapping is wrong", func() bool { return mapping[0] != witness[0] })
		testenv.Eventually(t, "the mapping is right again", func() bool { return mapping[0] == witness[0] })
	})
}

// A busy machine can only add to a delay, so this checks the least. The benchmark has the rest.
func TestSlowIO(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		open := p.open("open", 0)
		for rule, least := range map[string]time.Duration{
			"slow-io op=write time=30ms":                             120 * time.Millisecond,
			"slow-io op=write time=20ms; slow-io op=write time=10ms": 120 * time.Millisecond,
			"slow-io rate=1Mi":                                       240 * time.Millisecond,
		} {
			p.SetRules(rule)
			start := time.Now()
			for range 4 {
				must(t, errorOf(open.Write(witness)))
			}
			if took := time.Since(start); took < least {
				t.Errorf("%s: four writes took %v, want at least %v", rule, took, least)
			}
		}
	})
}

func TestHealingOrASignalEndsAWait(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		for _, rule := range []string{"hung-io op=write path=held", "hung-io op=write times=1", "slow-io op=write path=held time=1h"} {
			writer := p.startWriter(rule)
			p.wantWorking()
			equal(t, "state", p.Status().Rules[0].State, faults.Active)
			equal(t, "written while held", p.sh("stat -c %s held"), "0")
			p.SetRules("none")
			must(t, writer.Wait())
			equal(t, "written once healed", p.read("held"), "w")

			writer = p.startWriter(rule)
			must(t, writer.Process.Signal(unix.SIGTERM))
			equal(t, "the writer", writer.Wait().Error(), "signal: terminated")
		}
	})
}

func TestAHungVolumeDelaysNoCall(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		p.SetRules("hung-io op=stat,statfs,open")
		reader := exec.Command("stat", p.Target)
		must(t, reader.Start())
		p.awaitFired(1)
		p.Do(faults.NodePublishVolume, faults.NodeGetVolumeStats, faults.NodeGetVolumeHealth)
		p.At("second").Do(faults.NodePublishVolume, faults.NodeUnpublishVolume)
		equal(t, "operations that met the rule", p.Status().Rules[0].Fired, 1)
		must(t, reader.Process.Kill())
		equal(t, "the reader", reader.Wait().Error(), "signal: killed")
	})
}

func TestBadRead(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		open, got := p.open("witness", 0), make([]byte, 1)
		must(t, errorOf(open.ReadAt(got, 0)))
		must(t, p.write("other", []byte("fine")))
		p.SetRules("bad-read path=witness")
		must(t, errorOf(open.ReadAt(got, 0)))
		equal(t, "the byte", got[0], ^witness[0])
		equal(t, "another file", p.read("other"), "fine")
		p.SetRules("none")
		p.wantWorking()
	})
}

func TestWrongAttributes(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		const describe = "stat -c '%s %a %u:%g %Y' witness"
		truth := p.sh(describe)
		p.SetRules("wrong-attributes size=1Gi mode=400 path=witness; wrong-attributes uid=7 gid=8 mtime=1970-01-02")
		equal(t, "stat", p.sh(describe), "1073741824 400 7:8 86400")
		p.SetRules("none")
		equal(t, "stat when healed", p.sh(describe), truth)
		p.wantWorking()
	})
}
