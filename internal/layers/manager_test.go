//go:build linux

package layers

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/process"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestWithoutADriverNothingIsHeldOrTornButErrorsGoOn(t *testing.T) {
	r := newRig(t)
	failing, torn := r.create("failing"), r.create("torn")
	const rules = "io-error op=write path=failing; hung-io op=write path=held; torn-write path=torn"
	r.set(rules)
	writer := r.start("echo one > layer/held")
	r.awaitHolding("hung-io 1")

	r.killDriver()
	must(t, writer.Wait())
	r.sh("echo two >> layer/held")
	must(t, write(torn))
	wantError(t, "write", write(failing), unix.EIO)

	r.startDriver()
	r.set(rules)
	equal(t, "firings with no driver", r.Counts()["io-error 0"].Fired, 1)
	writer = r.start("echo three >> layer/held")
	r.awaitHolding("hung-io 1")
	wantError(t, "the torn write", write(torn), unix.EIO)
	equal(t, "power cuts", r.finishes.Load(), 1)
	r.set("none")
	must(t, writer.Wait())
	equal(t, "holds, once the rule is gone", r.Counts()["hung-io 1"].Fired, 2)
	equal(t, "the file", r.sh("cat backing/held"), "one\ntwo\nthree")
}

func TestCountsOutliveTheProcessAndAreTakenUpByTheNext(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	const rules = "io-error op=write skip=2 times=2; hung-io op=fsync"
	r.set(rules)
	must(t, errors.Join(write(f), write(f)))
	wantError(t, "the third write", write(f), unix.EIO)
	syncer := r.start("sync layer/f")
	r.awaitHolding("hung-io 1")

	must(t, unix.Kill(r.pid(), unix.SIGKILL))
	equal(t, "the held caller failed", syncer.Wait() != nil, true)
	testenv.Eventually(t, "the loss is reported", func() bool { return r.conn.Closed() && r.manager.Lost(r.root) })
	wantError(t, "SetRules", r.SetRules(t.Context(), nil), ErrLost)
	for _, manager := range []*Manager{r.manager, NewManager(r.manager.config)} {
		_, err := manager.Connect(r.root, r)
		wantError(t, "Connect", err, ErrLost)
		saved := manager.SavedCounts(r.root)
		equal(t, "chances", saved["io-error 0"].Chances, 3)
		equal(t, "held by a dead process", saved["hung-io 1"].Holding, 0)
	}

	must(t, r.manager.Start(t.Context(), r.backing, r.root))
	r.connect(r.manager)
	f = r.create("f")
	r.set(rules)
	wantError(t, "the fourth write", write(f), unix.EIO)
	must(t, write(f))

	must(t, r.manager.Stop(r.root))
	equal(t, "firings after Stop", r.manager.SavedCounts(r.root)["io-error 0"].Fired, 2)
	must(t, r.manager.Forget(r.root))
	equal(t, "counts after Forget", len(r.manager.SavedCounts(r.root)), 0)
}

func TestAStoppedProcessHangsNoCall(t *testing.T) {
	for name, end := range map[string]func(*rig) error{
		"Stop":  func(r *rig) error { return r.manager.Stop(r.root) },
		"Abort": (*rig).Abort,
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.set("hung-io op=write")
			writer := r.start("echo > layer/f")
			r.awaitHolding("hung-io 0")
			must(t, unix.Kill(r.pid(), unix.SIGSTOP))
			testenv.Eventually(t, "SetRules gives up", func() bool {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				return errors.Is(r.SetRules(ctx, r.rules("hung-io op=write")), context.DeadlineExceeded)
			})
			r.startDriver()
			equal(t, "firings", r.Counts()["hung-io 0"].Fired, 1)
			must(t, end(r))
			equal(t, "lost", r.Lost(), true)
			equal(t, "the writer failed", writer.Wait() != nil, true)
			r.sh("umount backing; mount -o loop image backing")
		})
	}
}

func TestAbortLeavesAStaleMount(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	must(t, r.Abort())
	wantError(t, "write", write(f), unix.ENOTCONN)
	_, err := os.Stat(r.root)
	wantError(t, "stat", err, unix.ENOTCONN)
	testenv.Eventually(t, "the loss is reported", func() bool { return r.changes.Load() > 0 })
}

func TestALauncherStartsTheProcess(t *testing.T) {
	endpoint := "unix://" + testenv.Dir(t) + "/layers.sock"
	var launcher sync.WaitGroup
	t.Cleanup(launcher.Wait)
	launcher.Go(func() {
		if err := process.ServeLauncher(t.Context(), endpoint); err != nil {
			t.Error(err)
		}
	})
	r := newRigWith(t, endpoint)
	equal(t, "the file", r.sh("echo data > layer/f; cat backing/f"), "data")

	err := r.manager.Start(t.Context(), r.backing, r.dir+"/absent")
	if err == nil || !strings.Contains(err.Error(), "no such file") {
		t.Errorf("with no mount point: got %v", err)
	}
}

func TestTheProcessEndsWithItsMount(t *testing.T) {
	r := newRig(t)
	r.set("io-error op=link")
	must(t, unix.Unmount(r.root, 0))
	testenv.Eventually(t, "the process ends", r.Lost)
}

func TestTheProcessEndsWithItsConnectionWhateverItHolds(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	r.set("hung-io op=write")
	failed := make(chan error)
	go func() { failed <- write(f) }()
	r.awaitHolding("hung-io 0")
	wantError(t, "a forced unmount", unix.Unmount(r.root, unix.MNT_FORCE), unix.EBUSY)
	wantError(t, "write", <-failed, unix.ECONNABORTED)
	testenv.Eventually(t, "the process ends", r.Lost)
}

func TestTheNextDriverFinishesATornWrite(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	r.diesInFinish.Store(true)
	r.set("torn-write")
	failed := make(chan error)
	go func() { failed <- write(f) }()
	testenv.Eventually(t, "the first driver to die", func() bool { return r.finishes.Load() == 1 })
	r.startDriver()
	r.set("torn-write")
	wantError(t, "the torn write", <-failed, unix.EIO)
	if r.finishes.Load() != 2 {
		t.Fatal("the write returned, and no driver has cut the power")
	}
}
