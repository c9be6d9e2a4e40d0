package engine

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

var (
	publish   = &csi.NodePublishVolumeRequest{VolumeId: string(theVolume), TargetPath: "/target"}
	unpublish = &csi.NodeUnpublishVolumeRequest{VolumeId: string(theVolume), TargetPath: "/target"}
	stats     = &csi.NodeGetVolumeStatsRequest{VolumeId: string(theVolume)}
)

// replacePod publishes a fresh mount, as the driver does for a filesystem that has failed.
func (w *world) replacePod() {
	w.call(unpublish, func(context.Context) (proto.Message, error) {
		w.locked(func() { w.setUp.Targets = nil })
		return &csi.NodeUnpublishVolumeResponse{}, nil
	})
	w.call(publish, func(context.Context) (proto.Message, error) {
		w.locked(func() { w.setUp.Targets, w.filesystemFailed = []string{"/target"}, false })
		return &csi.NodePublishVolumeResponse{}, nil
	})
}

func (w *world) wantDevice(failed bool) {
	w.t.Helper()
	synctest.Wait()
	if w.deviceFailed != failed {
		w.t.Fatalf("the device has failed: %t, want %t", w.deviceFailed, failed)
	}
}

func TestTimedDamageComesAndGoesWithNoCall(t *testing.T) {
	inWorld(t, "disk-failure after=1m for=1h", func(w *world) {
		time.Sleep(time.Minute - time.Nanosecond)
		w.wantDevice(false)
		w.restart()
		time.Sleep(time.Nanosecond)
		w.wantDevice(true)
		time.Sleep(time.Hour - time.Nanosecond)
		w.wantRule(faults.Active, 1)
		time.Sleep(time.Nanosecond)
		w.wantDevice(false)
		w.wantRule(faults.Done, 1)
	})
}

func TestHealingOneRuleKeepsDamageThatAnotherShares(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.annotate(faults.FromClaim, "disk-failure id=a, disk-failure id=b")
		w.annotate(faults.FromClaim, "disk-failure id=b")
		w.wantDevice(true)
		w.annotate(faults.FromClaim, faults.None)
		w.wantDevice(false)
	})
}

func TestARuleThatIsStillSetStrikesTheNextPod(t *testing.T) {
	inWorld(t, "read-only", func(w *world) {
		w.replacePod()
		w.wantRule(faults.Active, 2)
		if !w.filesystemFailed {
			w.t.Fatal("the rule is active, and the new mount is healthy")
		}
	})
}

func TestRemovedRulesThatAwaitTheSameRemountDoNotPileUp(t *testing.T) {
	inWorld(t, "", func(w *world) {
		for id := range 100 {
			w.annotate(faults.FromClaim, fmt.Sprint("filesystem-shutdown id=", id))
		}
		w.annotate(faults.FromClaim, faults.None)
		if got := w.wantRule(faults.AwaitingRemount, 1); got.Rule != "filesystem-shutdown id=99" {
			w.t.Fatalf("got %+v, want the last one", got)
		}
		w.replacePod()
		if rules := w.rules(); len(rules) > 0 {
			w.t.Fatalf("got %+v", rules)
		}
	})
}

func TestARuleFiresOnlyIfItHasItsEffect(t *testing.T) {
	inWorld(t, "missing-endpoints", func(w *world) {
		w.endpoints = true
		w.must(w.succeeds(publish).Err())
		w.wantRule(faults.Armed, 0)
		w.endpoints = false
		if w.succeeds(publish).Code() != codes.Internal {
			w.t.Fatal("the call succeeded")
		}
		w.wantRule(faults.Active, 1)
	})
	inWorld(t, "unhealthy times=1", func(w *world) {
		w.call(stats, func(context.Context) (proto.Message, error) { return nil, status.Error(codes.NotFound, "") })
		w.wantRule(faults.Armed, 0)
		w.succeeds(stats)
		w.wantRule(faults.Done, 1)
	})
	inWorld(t, "error rpc=NodeGetVolumeStats when=after, unhealthy", func(w *world) {
		w.succeeds(stats)
		if rules := w.rules(); rules[0].Fired != 1 || rules[1].Fired != 0 {
			w.t.Fatalf("the caller saw only the error, and the rules are %+v", rules)
		}
	})
}

func TestAHeldCallGoesAheadWhenItsTimeIsUp(t *testing.T) {
	inWorld(t, "hang rpc=NodePublishVolume for=10m", func(w *world) {
		start := time.Now()
		w.must(w.succeeds(publish).Err())
		if held := time.Since(start); held != 10*time.Minute {
			w.t.Fatalf("it was held for %s", held)
		}
	})
}

func TestAVolumeWithNoRulesStoresNothing(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.replacePod()
		w.succeeds(stats)
		if synctest.Wait(); w.saves > 0 {
			w.t.Fatalf("%d writes", w.saves)
		}
	})
}

// The fake volume has no Mounts or Space, so these rules' hooks panic.
func TestAPanicFailsOnlyItsOwnCallOrRule(t *testing.T) {
	wantPanic := func(w *world, text string) {
		w.t.Helper()
		if !strings.Contains(text, "panic") {
			w.t.Fatalf("got %q, want it to tell of the panic", text)
		}
		w.must(w.succeeds(stats).Err())
		w.must(w.succeeds(publish).Err()) // No lock was left held.
	}
	t.Run("in a call's work", func(t *testing.T) {
		inWorld(t, "", func(w *world) {
			wantPanic(w, w.call(publish, func(context.Context) (proto.Message, error) { panic("oops") }).Message())
		})
	})
	t.Run("in a call's hook", func(t *testing.T) {
		inWorld(t, "stray-files", func(w *world) {
			wantPanic(w, w.succeeds(unpublish).Message())
			wantPanic(w, w.wantRule(faults.Pending, 0).Reason)
		})
	})
	t.Run("in damage", func(t *testing.T) {
		inWorld(t, "disk-full, disk-failure", func(w *world) {
			w.restart()
			rules := w.rules()
			wantPanic(w, rules[0].Reason)
			if rules[0].State != faults.Pending || rules[0].Fired != 0 || rules[1].State != faults.Active {
				w.t.Fatalf("got %+v", rules)
			}
		})
	})
	t.Run("in slow damage", func(t *testing.T) {
		inWorld(t, "corrupt-file path=a", func(w *world) { wantPanic(w, w.wantRule(faults.Pending, 0).Reason) })
	})
}

func TestTheStatusShowsARuleThatHoldsUpTheCreation(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.reserved = true
		w.must(w.engine.Introduce(theVolume, claim, Parameters{faults.RulesKey: "hang rpc=CreateVolume for=1m"}))
		go w.succeeds(&csi.CreateVolumeRequest{Name: claim.PersistentVolume})
		synctest.Wait()
		if report, ready := w.engine.allVolumes()[0].latest(); !ready || report.Status.Rules[0].Fired != 1 {
			w.t.Errorf("got %+v, which is ready to be written: %t", report, ready)
		}
		time.Sleep(time.Minute)
		synctest.Wait()
	})
}

func TestARuleThatWasRemovedWhileTheDriverWasAwayDoesNotStrike(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.annotate(faults.FromClaim, "filesystem-shutdown after=30s")
		w.stop()
		w.put(faults.FromClaim, claim, "")
		time.Sleep(time.Minute)
		w.slowness = time.Second
		w.restart()
		time.Sleep(time.Minute)
		if rules := w.rules(); len(rules) > 0 || w.filesystemFailed {
			w.t.Fatalf("the rules are %+v, and the filesystem was stopped: %t", rules, w.filesystemFailed)
		}
	})
}

func TestForCountsFromWhenTheDamageIsMade(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.slowness = time.Minute
		w.annotate(faults.FromClaim, "disk-failure for=10s")
		time.Sleep(time.Minute + 9*time.Second)
		w.wantRule(faults.Active, 1)
		if w.engine.allVolumes()[0].rules()[0].over(time.Now()) {
			w.t.Fatal("its time went by while the damage was being made")
		}
		time.Sleep(2 * time.Minute)
		w.wantRule(faults.Done, 1)
	})
}

func TestNoDamageIsMadeUntilItsUndoingIsStored(t *testing.T) {
	inWorld(t, "", func(w *world) {
		w.locked(func() { w.diskFull = true })
		w.annotate(faults.FromClaim, "disk-failure")
		time.Sleep(time.Minute)
		w.wantDevice(false)
		w.wantRule(faults.Pending, 0)
		w.locked(func() { w.diskFull = false })
		time.Sleep(time.Minute)
		w.wantDevice(true)
	})
}

func TestChangesOfRulesAreAnsweredWhileTheVolumeIsLocked(t *testing.T) {
	inWorld(t, "", func(w *world) {
		unlock, _ := w.Lock(t.Context())
		defer synctest.Wait()
		defer unlock()
		for _, text := range []string{"hung-io", faults.None} {
			w.annotate(faults.FromClaim, text)
			if report, ready := w.engine.allVolumes()[0].latest(); !ready || report.Status.Text != text {
				w.t.Errorf("for %s got %+v, which is ready to be written: %t", text, report, ready)
			}
		}
	})
}
