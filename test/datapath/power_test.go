//go:build linux

package datapath

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// These tests have no cluster, so nothing is killed. containers_test.go has the rest.

// awaitPower closes the pod's files, which lets the volume come back.
func (p *pod) awaitPower(fault string) faults.RuleStatus {
	p.t.Helper()
	p.closeFiles()
	return p.AwaitState(fault, faults.Done)
}

func (p *pod) has(name string) bool {
	p.t.Helper()
	_, err := os.Stat(p.path(name))
	if !os.IsNotExist(err) {
		must(p.t, err)
	}
	return err == nil
}

func TestPowerLossKeepsOnlyWhatWasSynced(t *testing.T) {
	on(t, filesystems, func(t *testing.T, p *pod) {
		must(t, p.write("log", []byte("synced")))
		open := p.open("log", os.O_APPEND)
		must(t, errorOf(open.WriteString(" and not")))
		p.SetRules("power-loss")
		wantErrno(t, "write", errorOf(open.WriteString("x")), unix.EIO)
		rule := p.AwaitState("power-loss", faults.Active)
		equal(t, rule.Reason, strings.Contains(rule.Reason, "once no process has it open"), true)
		p.At("second").Fails(faults.NodePublishVolume, codes.FailedPrecondition, "has not been mounted again")

		equal(t, "firings", p.awaitPower("power-loss").Fired, 1)
		p.wantWorking()
		// As after a real power cut, ext4 may have kept the length of what was lost.
		equal(t, "the log", strings.TrimRight(p.read("log"), "\x00"), "synced")
	})
}

func TestPowerLossUndoesARenameWithNoDirectoryFsync(t *testing.T) {
	on(t, append([]setup{diskExt4, diskXFS}, filesystems...), func(t *testing.T, p *pod) {
		for _, synced := range []bool{false, true} {
			// The journal also commits by itself every few seconds, which can spoil an attempt.
			for attempt := 0; ; attempt++ {
				name := fmt.Sprint(synced, "-", attempt)
				must(t, p.write("temporary", witness))
				must(t, os.Rename(p.path("temporary"), p.path(name)))
				if synced {
					p.sh("sync .")
				}
				p.SetRules("power-loss id="+name).AwaitState("power-loss", faults.Done)
				if p.has(name) == synced && p.has("temporary") != synced {
					break
				}
				if synced || attempt == 2 {
					t.Fatalf("the directory was synced: %t, and the rename was kept: %t", synced, p.has(name))
				}
			}
		}
	})
}

// Abandoning the journal lets a few such calls in a hundred report a false success.
func TestManyFsyncsFailWhereTheirDataIsLost(t *testing.T) {
	on(t, append([]setup{diskExt4, diskXFS}, filesystems...), func(t *testing.T, p *pod) {
		for strike := range *strikes {
			var writers sync.WaitGroup
			var pages [8]int
			busy := make(chan struct{}, len(pages))
			for i := range pages {
				f := p.open(fmt.Sprint(i), os.O_TRUNC)
				writers.Go(func() {
					for errorOf(f.Write(witness[:pageSize])) == nil && f.Sync() == nil {
						if pages[i]++; pages[i] == 3 {
							busy <- struct{}{}
						}
					}
				})
			}
			testenv.Eventually(t, "the writers are busy", func() bool { return len(busy) > 0 })
			p.SetRules(fmt.Sprint([]string{"power-loss", "filesystem-shutdown"}[strike%2], " id=", strike))
			writers.Wait()
			p.replace()
			for i := range pages {
				if !strings.HasPrefix(p.read(fmt.Sprint(i)), strings.Repeat(string(witness[:pageSize]), pages[i])) {
					t.Fatalf("strike %d lost some of writer %d's %d synced pages", strike, i, pages[i])
				}
			}
		}
	})
}

func TestEachTargetComesBackAsItWas(t *testing.T) {
	on(t, []setup{ext4, layeredXFS}, func(t *testing.T, p *pod) {
		reader := p.At("reader")
		reader.ReadOnly = true
		reader.Do(faults.NodePublishVolume)
		defer reader.Do(faults.NodeUnpublishVolume)
		p.SetRules("disk-full; extra-mount-ref; power-loss").AwaitState("power-loss", faults.Done)

		must(t, errorOf(os.ReadFile(reader.Target+"/witness")))
		wantErrno(t, "the read-only target", os.Mkdir(reader.Target+"/new", 0o755), unix.EROFS)
		equal(t, "on the file layer", p.usage().Type == unix.FUSE_SUPER_MAGIC, p.layered)
		wantErrno(t, "the other rule", p.write("big", make([]byte, 4<<20)), unix.ENOSPC)
		p.SetRules("none")
		p.wantWorking()
	})
}

// Kubelet would apply a pod's fsGroup again after a real power cut, but does not hear of this one.
func TestTheRootKeepsThePodsGroup(t *testing.T) {
	on(t, []setup{ext4, xfs}, func(t *testing.T, p *pod) {
		p.sh("chgrp 2000 .; chmod 2775 .")
		p.SetRules("power-loss").AwaitState("power-loss", faults.Done)
		equal(t, "the root", p.sh("stat -c '%g %a' ."), "2000 2775")
	})
}

func TestTornWrite(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		open := p.open("page", 0)
		p.SetRules("torn-write path=page skip=1")
		p.wantWorking()
		must(t, errorOf(open.WriteAt(make([]byte, 2*pageSize), 0)))
		wantErrno(t, "write", errorOf(open.WriteAt(witness[:2*pageSize], 0)), unix.EIO)
		wantErrno(t, "another file", p.write("more", witness), unix.EIO)
		p.awaitPower("torn-write")
		p.wantWorking()
		equal(t, "the page", p.read("page") == string(witness[:pageSize])+string(make([]byte, pageSize)), true)
	})
}

// Whatever can be written at the target after the cut is on the recovered filesystem. So
// a synced file that is missing later went to a bare directory, and an unsynced one to a second cut.
func TestKillingTheDriverDuringACut(t *testing.T) {
	on(t, []setup{ext4, layeredXFS.onDiskLayer()}, func(t *testing.T, p *pod) {
		random := rand.New(rand.NewPCG(1, 0))
		began := time.Now()
		p.SetRules("power-loss").AwaitState("power-loss", faults.Done)
		duration := time.Since(began)
		for strike := range 3 * *strikes {
			before, rule := fmt.Sprint("before", strike), fmt.Sprint("power-loss id=", strike)
			must(t, os.Mkdir(p.path(before), 0o755))
			var caller sync.WaitGroup
			caller.Go(func() { _ = p.TrySetRules(t.Context(), rule) })
			time.Sleep(time.Duration(random.Int64N(int64(duration))))
			p.Driver.Kill()

			_, err := os.Stat(p.path(before))
			cameBack := os.IsNotExist(err)
			after := p.path(fmt.Sprint("after", strike))
			if cameBack {
				equal(t, "the witness, with no driver", p.has("witness"), true)
				must(t, os.Mkdir(after, fs.ModePerm))
			}
			p.Driver.Restart()
			caller.Wait()
			equal(t, "firings", p.SetRules(rule).AwaitState("power-loss", faults.Done).Fired, 1)
			if cameBack {
				must(t, errorOf(os.Stat(after)))
			}
			p.wantWorking()
		}
	})
}
