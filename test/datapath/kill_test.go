//go:build linux

package datapath

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/internal/testing/workload"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestKillingTheDriverUnderEachFault(t *testing.T) {
	for _, fault := range faults.All() {
		for _, kind := range workload.Kinds {
			rule := workload.RuleFor(fault, workload.InMutable)
			if fault.Call != nil || kind.Inline || !rule.CanFire(kind) || !kind.Has(fault.Needs) {
				continue
			}
			if kind.OnDiskLayer && (kind.Layered || fault.Disk == nil && kind.Filesystem != faults.Ext4) {
				continue // These would take long, and show nothing more.
			}
			t.Run(fault.Name+"/"+kind.String(), func(t *testing.T) {
				t.Parallel()
				node := workload.StartNode(t)
				w := node.Workload(t, "app", kind)
				w.BeforeHealing = w.KillDriver
				w.Try(rule)
				w.Remove()
				node.Finish()
			})
		}
	}
}

func TestKillingTheDriverDisturbsNoPodAndLosesNoCount(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		busy, struck := p.open("busy", 0), p.open("struck", 0)
		p.SetRules("io-error op=write path=struck")
		var rounds, refusals atomic.Int64
		ctx, stop := context.WithCancel(t.Context())
		var application sync.WaitGroup
		defer application.Wait()
		defer stop()
		application.Go(func() {
			for page := make([]byte, pageSize); ctx.Err() == nil; rounds.Add(1) {
				if err := errors.Join(errorOf(busy.WriteAt(page, 0)), errorOf(busy.ReadAt(page, 0)), busy.Sync()); err != nil {
					t.Errorf("the pod noticed: %v", err)
					stop()
				}
				if errorOf(struck.WriteAt(page, 0)) != nil {
					refusals.Add(1)
				}
			}
		})
		awaitProgress := func() {
			goal := rounds.Load() + 3
			testenv.Eventually(t, "the pod goes on", func() bool { return rounds.Load() > goal || ctx.Err() != nil })
		}
		for range 3 {
			awaitProgress()
			p.Driver.Kill()
			awaitProgress()
			p.Driver.Restart()
		}
		stop()
		application.Wait()

		if p.layered {
			equal(t, "writes that the rule failed", refusals.Load(), rounds.Load())
		}
		status := p.Status()
		equal(t, "the count", status.Rules[0].Fired, refusals.Load())
		equal(t, "what the volume awaits", status.State, "")
		p.wantWorking()
	})
}

// ext4 tries for ever, deaf to signals, to truncate a file whose extent tree lies
// past the end of a device that still has some sectors.
func TestATruncateOnAFailedDiskEndsWithNoDriver(t *testing.T) {
	on(t, []setup{ext4, xfs}, func(t *testing.T, p *pod) {
		fragmented := p.open("fragmented", 0)
		for page := range int64(1000) {
			must(t, errorOf(fragmented.WriteAt(witness[:pageSize], 2*page*pageSize)))
		}
		p.closeFiles()
		p.Do(faults.NodeUnpublishVolume, faults.NodeUnstageVolume, faults.NodeStageVolume, faults.NodePublishVolume)
		fragmented = p.open("fragmented", 0)
		must(t, fragmented.Chmod(0o600)) // The journal now keeps the inode in memory, but not the tree.

		p.SetRules("disk-failure")
		p.Driver.Kill()
		defer func() {
			p.Driver.Restart()
			p.SetRules("none")
		}()
		ended := make(chan error, 1)
		go func() { ended <- fragmented.Truncate(0) }()
		testenv.Eventually(t, "the truncate ends", func() bool { return len(ended) > 0 })
		wantErrno(t, "truncate", <-ended, unix.EIO)
	})
}

func TestDamageOutlivesTheDriverAndHealsInPlace(t *testing.T) {
	on(t, []setup{ext4}, func(t *testing.T, p *pod) {
		for _, rule := range []string{"disk-full", "inodes-full"} {
			p.SetRules(rule)
			p.Driver.Kill()
			wantErrno(t, rule+" with no driver", p.write("new", witness), unix.ENOSPC)
			must(t, os.RemoveAll(p.path("new")))
			p.Driver.Restart()
			p.SetRules("none")
			p.wantWorking()
		}
	})
}

func TestARebootUnderEachDamageLosesNothing(t *testing.T) {
	on(t, []setup{ext4, layeredExt4}, func(t *testing.T, p *pod) {
		p.wantWorking()
		free := p.usage()
		for _, rule := range []string{"disk-full", "inodes-full", "disk-failure", "read-only", "filesystem-shutdown", "power-loss"} {
			p.SetRules(rule)
			p.Driver.Reboot()
			p.SetRules("none")
			p.Do(faults.NodeStageVolume, faults.NodePublishVolume)
			p.wantWorking()
			p.wantFree(int64(free.Bavail) * free.Bsize)
			equal(t, "free inodes after "+rule, p.usage().Ffree, free.Ffree)
		}
	})
}

// A driver that used its own layer could be killed while it waited for itself.
func TestTheDriverDiesWhateverItIsDoingWithALayer(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		for round := range 20 {
			ctx, stop := context.WithCancel(t.Context())
			var callers sync.WaitGroup
			second := p.At("second")
			for _, call := range []func(){
				func() { _ = p.Call(ctx, faults.NodeGetVolumeStats) },
				func() {
					_, _ = second.Call(ctx, faults.NodePublishVolume), second.Call(ctx, faults.NodeUnpublishVolume)
				},
				func() { _, _ = p.TrySetRules(ctx, "slow-io time=1ms"), p.TrySetRules(ctx, "none") },
				func() { _ = p.command("cp /bin/true program; ./program").Run() }, // A program is a mapping.
			} {
				callers.Go(func() {
					for ctx.Err() == nil {
						call()
					}
				})
			}
			goal := p.driverReads() + int64(200+50*round)
			testenv.Eventually(t, "the driver is busy", func() bool { return p.driverReads() > goal })
			p.Driver.Kill()
			stop()
			callers.Wait()

			p.Driver.Restart()
			p.SetRules("none")
			second.Do(faults.NodeUnpublishVolume)
			p.replace()
			p.wantWorking()
		}
	})
}

// driverReads counts the driver's read calls, as a measure of its progress.
func (p *pod) driverReads() (reads int64) {
	p.t.Helper()
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p.Driver.PID()))
	must(p.t, err)
	_, after, _ := strings.Cut(string(counts), "syscr:")
	must(p.t, errorOf(fmt.Sscan(after, &reads)))
	return reads
}
