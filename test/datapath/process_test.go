//go:build linux

package datapath

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// procField returns the first word after a name in one of a process's files in /proc.
func procField[T any](t testing.TB, pid int, file, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	must(t, err)
	_, after, _ := strings.Cut(string(text), name+":")
	must(t, errorOf(fmt.Sscan(after, &value)))
	return value
}

// layerRequests counts the read calls of the layer's process, of which each request is one or more.
func (p *pod) layerRequests() int64 {
	p.t.Helper()
	return procField[int64](p.t, p.ServerPID(), "io", "syscr")
}

func TestARestartOfTheDriverDisturbsNoOpenFile(t *testing.T) {
	on(t, layers, func(t *testing.T, p *pod) {
		log := p.open("log", unix.O_APPEND)
		must(t, unix.Flock(int(log.Fd()), unix.LOCK_EX))
		p.SetRules("io-error op=write path=log skip=2 times=2")
		must(t, errorOf(log.WriteString("a")))

		p.Driver.Kill()
		func() {
			defer p.Driver.Restart()
			must(t, errorOf(log.WriteString("b")))
			wantErrno(t, "with no driver", errorOf(log.WriteString("x")), unix.EIO)
			p.wantWorking()
		}()
		equal(t, "firings with no driver", p.Status().Rules[0].Fired, 1)
		wantErrno(t, "with the next driver", errorOf(log.WriteString("x")), unix.EIO)
		equal(t, "firings", p.AwaitState("io-error", faults.Done).Fired, 2)
		must(t, errorOf(log.WriteString("c")))
		equal(t, "the log", p.read("log"), "abc")
		equal(t, "another's lock", p.sh("flock -n log true || echo refused"), "refused")
		p.SetRules("io-error errno=EDQUOT op=fsync")
		wantErrno(t, "a new rule", log.Sync(), unix.EDQUOT)
	})
}

func TestALostLayerIsAwaitingRemountAndLosesNoCount(t *testing.T) {
	for name, lose := range map[string]func(*pod){
		"alone":           func(p *pod) { p.KillLayer() },
		"with the driver": func(p *pod) { p.Driver.Kill(); p.KillLayer(); p.Driver.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
				p.SetRules("io-error op=write path=f skip=2")
				must(t, p.write("f", nil))
				must(t, p.write("f", witness))
				lose(p)
				testenv.Eventually(t, "the status tells", func() bool { return p.Status().State == faults.AwaitingRemount })
				p.replace()
				equal(t, "awaiting a remount", p.Status().State == faults.AwaitingRemount, false)
				must(t, p.write("f", witness))
				wantErrno(t, "the third write", p.write("f", witness), unix.EIO)
				p.wantWorking()
			})
		})
	}
}

func TestAStoppedLayerDelaysNoCall(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		p.SetRules("io-error op=link")
		must(t, unix.Kill(p.ServerPID(), unix.SIGSTOP))
		p.Do(faults.NodePublishVolume, faults.NodeGetVolumeStats, faults.NodeGetVolumeHealth)
		p.At("second").Do(faults.NodePublishVolume, faults.NodeUnpublishVolume)
		p.replace()
		p.wantWorking()
	})
}

func TestCleanupEndsTheLayersOfAKilledDriver(t *testing.T) {
	d := drivertest.Start(t)
	v := layeredExt4.volume(d, "data").Up()
	must(t, unix.Kill(v.ServerPID(), unix.SIGSTOP)) // It cannot end by itself.
	d.Kill()
	output(t, exec.Command(drivertest.Binary(), "cleanup", "--data-dir", d.DataDir))
	equal(t, "processes", len(testenv.ProcessesNaming(d.DataDir)), 0)
	equal(t, "mounts and devices", len(testenv.Mounts(t, d.Dir))+len(v.Devices()), 0)
}

func TestAChanceToFireCostsTheDriverNoWrite(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		const chances = 1000
		f := p.open("f", 0)
		p.SetRules(fmt.Sprint("io-error op=write skip=", chances))
		before := procField[int](t, p.Driver.PID(), "io", "syscw")
		for range chances {
			must(t, errorOf(f.WriteAt(witness[:1], 0)))
		}
		if writes := procField[int](t, p.Driver.PID(), "io", "syscw") - before; writes > chances/10 {
			t.Errorf("%d chances made the driver write %d times", chances, writes)
		}
		wantErrno(t, "the next write", errorOf(f.WriteAt(witness[:1], 0)), unix.EIO)
	})
}

// startHeld returns once the volume's first rule holds the script.
func (p *pod) startHeld(script string) *exec.Cmd {
	p.t.Helper()
	fired := p.Status().Rules[0].Fired
	cmd := p.command("ulimit -c 0; exec " + script)
	must(p.t, cmd.Start())
	p.awaitFired(fired + 1)
	return cmd
}

// interrupt returns once the kernel has told the layer of the signal: the caller
// has then left its interruptible sleep.
func (p *pod) interrupt(cmd *exec.Cmd, signal syscall.Signal) {
	p.t.Helper()
	must(p.t, cmd.Process.Signal(signal))
	testenv.Eventually(p.t, "the caller has heard "+signal.String(), func() bool {
		return strings.ContainsAny(procField[string](p.t, cmd.Process.Pid, "status", "State"), "DTZ")
	})
}

func TestOnlyAFatalSignalEndsAHungWait(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		p.sh("touch stopped handled") // The kernel sends one fsync of a file at a time.
		p.SetRules("hung-io op=fsync")
		// dd has a handler for SIGUSR1, as PostgreSQL has for its timers.
		const handler = "dd if=/dev/null of=handled conv=notrunc,fsync"
		stopped, handled := p.startHeld("sync stopped"), p.startHeld(handler)
		p.interrupt(stopped, unix.SIGSTOP)
		must(t, stopped.Process.Signal(unix.SIGCONT))
		must(t, handled.Process.Signal(unix.SIGUSR1))

		// The kernel tells the layer only of a caller's first signal.
		fatal := []syscall.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGABRT}
		for _, signal := range fatal {
			victim := p.startHeld("sync witness")
			p.interrupt(victim, unix.SIGSTOP)
			must(t, victim.Process.Signal(unix.SIGCONT))
			must(t, victim.Process.Signal(signal))
			_ = victim.Wait() // The status says how it ended.
			equal(t, "what ended the victim", victim.ProcessState.Sys().(syscall.WaitStatus).Signal(), signal)
		}

		equal(t, "calls of fsync", p.Status().Rules[0].Fired, int64(2+len(fatal)))
		p.SetRules("none")
		must(t, stopped.Wait())
		must(t, handled.Wait())
	})
}

func TestATornWriteCutsThePowerWhateverElseFails(t *testing.T) {
	on(t, []setup{layeredExt4}, func(t *testing.T, p *pod) {
		// An unprivileged write must clear the set-user-ID bit, which an immutable file refuses.
		f := p.open("program", 0)
		p.sh("chmod 4777 program; chattr +i " + p.Staging + "/program")
		p.SetRules("torn-write")
		writer := exec.Command("echo", "data")
		writer.Stdout, writer.SysProcAttr = f, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1000, Gid: 1000}}
		equal(t, "the write failed", writer.Run() != nil, true)
		wantErrno(t, "after the power cut", p.write("more", witness), unix.EIO)
		p.awaitPower("torn-write")
		p.wantWorking()
	})
}
