//go:build linux

package datapath

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/storage/mountpoint"
	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// hangWriter sets hung-disk, and returns a process that waits for the disk with a file
// or the device open.
func (p *pod) hangWriter(options string) *exec.Cmd {
	p.t.Helper()
	p.SetRules("hung-disk " + options)
	writer := exec.Command("dd", "if=/dev/zero", "of="+p.path("more"), "bs=4k", "count=1", "seek=256", "oflag=direct,sync", "conv=notrunc")
	must(p.t, writer.Start())
	// A test that fails must leave nothing hung.
	p.t.Cleanup(func() {
		if p.t.Failed() {
			p.Driver.Restart()
			p.SetRules(faults.None)
		}
	})
	p.awaitFired(1)
	testenv.Eventually(p.t, "the writer waits", func() bool { return p.isWaiting(writer) })
	return writer
}

// isWaiting reports whether a process is in state D. A caller of the file layer may be
// in state S, since it is the layer's process that waits for the disk.
func (p *pod) isWaiting(cmd *exec.Cmd) bool {
	state := procField[string](p.t, cmd.Process.Pid, "status", "State")
	return state == "D" || state == "S" && p.layered
}

// promptly fails the test if work does not end. Work that waits for a hung disk never does.
func promptly(t *testing.T, what string, work func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- work() }()
	testenv.Eventually(t, what+" ends", func() bool { return len(result) > 0 })
	return <-result
}

func TestAHungDiskLetsGo(t *testing.T) {
	for name, c := range map[string]struct {
		setups []setup
		letGo  func(*pod)
		fails  bool
	}{
		"at a heal":             {setups: disks, letGo: func(p *pod) { p.SetRules(faults.None) }},
		"at the driver's death": {setups: disks, letGo: func(p *pod) { p.Driver.Kill() }},
		"at the layer's death":  {setups: []setup{diskExt4, diskBlock}, letGo: func(p *pod) { p.KillLayer() }, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, c.setups, func(t *testing.T, p *pod) {
				writer := p.hangWriter("op=write")
				c.letGo(p)
				equal(t, "the write failed", promptly(t, "the writer", writer.Wait) != nil, c.fails)
				p.Driver.Restart()
			})
		})
	}
}

func TestAHungDiskLetsGoWhenItsTimeIsUp(t *testing.T) {
	on(t, []setup{diskExt4}, func(t *testing.T, p *pod) {
		p.SetRules("hung-disk op=flush for=200ms")
		must(t, promptly(t, "the sync", func() error { return p.write("more", witness) }))
		p.AwaitState("hung-disk", faults.Done)
	})
}

func TestAHungDiskBlocksNothingButItsCallers(t *testing.T) {
	on(t, append([]setup{layeredExt4.onDiskLayer()}, disks[1:]...), func(t *testing.T, p *pod) {
		must(t, p.write("more", witness))
		writer := p.hangWriter("")
		must(t, writer.Process.Kill())
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()

		for _, rpc := range []faults.RPC{
			faults.ControllerPublishVolume, faults.NodeStageVolume, faults.NodePublishVolume, faults.NodeGetVolumeStats, faults.CreateSnapshot,
		} {
			must(t, p.Call(ctx, rpc))
		}
		health, err := p.Answer(ctx, faults.NodeGetVolumeHealth)
		must(t, err)
		equal(t, "the health tells", strings.Contains(fmt.Sprint(health), "DiskStalled"), true)
		if err := p.At("second").Call(ctx, faults.NodePublishVolume); p.filesystem == faults.RawBlock {
			drivertest.WantError(t, err, codes.Unavailable, "does not answer")
		} else {
			must(t, err)
		}
		must(t, p.At("second").Call(ctx, faults.NodeUnpublishVolume))
		larger := *p.Volume
		larger.Size *= 2
		drivertest.WantError(t, larger.Call(ctx, faults.ControllerExpandVolume), codes.Unavailable, "does not answer")
		must(t, p.TrySetRules(ctx, "hung-disk; disk-failure"))
		p.AwaitState("disk-failure", faults.Pending)
		must(t, p.TrySetRules(ctx, "hung-disk"))

		// Kubelet runs this for each raw block volume, and it opens every loop device.
		must(t, promptly(t, "losetup", exec.Command("losetup", "--associated", "/dev/null").Run))
		restored := &pod{Volume: p.volume(p.Driver, "restored").FromSnapshot(p.SnapshotID()).Up(), setup: p.setup, t: t}
		restored.wantWorking()
		restored.Down()
		p.Do(faults.DeleteSnapshot)

		equal(t, "the killed writer still waits", p.isWaiting(writer), true)
		p.SetRules(faults.None)
		equal(t, "the writer was killed", promptly(t, "the writer", writer.Wait) != nil, true)
		p.wantWorking()
	})
}

func TestAHungDiskHoldsNeitherAMountNorAnUnmount(t *testing.T) {
	on(t, append([]setup{layeredExt4.onDiskLayer()}, disks[1:]...), func(t *testing.T, p *pod) {
		unsynced := p.open("more", 0)
		must(t, errorOf(unsynced.WriteAt([]byte("unsynced"), 1<<20)))
		p.closeFiles()
		p.SetRules("hung-disk")
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for _, rpc := range append(drivertest.TearDown[:3:3], drivertest.SetUp[1:]...) {
			must(t, p.Call(ctx, rpc))
		}
		p.SetRules(faults.None)
		equal(t, "what the last pod left", p.read("more")[1<<20:][:8], "unsynced")
	})
}

// Were the flush of kubelet's losetup held, every loop device of the machine would wait.
// So this has a rule fail it instead.
func TestNoRuleMeetsKubeletsMappingOfARawVolume(t *testing.T) {
	d := drivertest.Start(t)
	v := diskBlock.volume(d, "data").WithRules("disk-error op=flush")
	devices := filepath.Join(d.Dir, "plugins/kubernetes.io/csi/volumeDevices")
	v.Target = filepath.Join(devices, "publish/pv/uid")
	mapped := filepath.Join(devices, "pv/dev/uid")
	must(t, errors.Join(os.MkdirAll(filepath.Dir(v.Target), 0o750), os.MkdirAll(filepath.Dir(mapped), 0o750), os.WriteFile(mapped, nil, 0o600)))
	p := &pod{Volume: v.Up(), setup: diskBlock, t: t}
	must(t, p.write("", witness))

	must(t, unix.Mount(v.Target, mapped, "", unix.MS_BIND, ""))
	kubelets := output(t, exec.Command("losetup", "--find", "--show", mapped))
	equal(t, "firings", v.Status().Rules[0].Fired, 0)
	testenv.Eventually(t, "the rule is in force", func() bool { return errors.Is(p.write("", witness), unix.EIO) })

	output(t, exec.Command("losetup", "--detach", kubelets))
	must(t, mountpoint.Unmount(mapped))
	d.Restart()
	v.SetRules("disk-error op=flush id=again")
	equal(t, "a sync fails, though kubelet's device has gone", p.write("", witness) != nil, true)
	v.Down()
	d.WantNothingLeft()
}

// A thread that waits for a disk cannot end, and keeps the driver's connections open.
func TestADriverThatWaitsForASlowDiskGivesUpAndCanDie(t *testing.T) {
	on(t, []setup{diskBlock}, func(t *testing.T, p *pod) {
		p.SetRules("slow-disk op=write iops=1")
		device := p.open("", 0)
		for offset := int64(1 << 20); offset < p.Size; offset += 32 << 10 {
			must(t, errorOf(device.WriteAt(witness[:pageSize], offset)))
		}
		defer p.SetRules(faults.None)
		must(t, promptly(t, "a snapshot", func() error { return p.Call(t.Context(), faults.CreateSnapshot) }))
		p.Do(faults.DeleteSnapshot)
		must(t, promptly(t, "the driver", func() error { p.Driver.Kill(); return nil }))
		p.Driver.Restart()
	})
}

// The layer's process is then the last to have the volume's mounts, which it unmounts as it exits.
func TestAKilledNodeLeavesNothingWaitingForItsDisks(t *testing.T) {
	d := drivertest.New(t)
	d.Program = filepath.Join(d.Dir, "node")
	script := "#!/bin/sh\nexec unshare --mount --pid --mount-proc --kill-child '" + drivertest.Binary() + `' "$@"`
	must(t, os.WriteFile(d.Program, []byte(script), 0o700))
	d.Restart()
	v := diskExt4.volume(d, "data").Up()
	must(t, os.WriteFile(fmt.Sprintf("/proc/%d/root%s/unsynced", d.PID(), v.Target), witness, 0o600))
	v.SetRules("hung-disk")
	equal(t, "devices", len(v.Devices()), 1)

	must(t, unix.Kill(d.PID(), unix.SIGKILL))
	testenv.Eventually(t, "the device clears itself", func() bool { return len(v.Devices()) == 0 })
}
