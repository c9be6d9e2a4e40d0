//go:build linux

package layers

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

// requests counts the read calls of the layer's process, of which each request is one or more.
func (r *rig) requests() (reads int) {
	r.t.Helper()
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", r.pid()))
	must(r.t, err)
	_, after, _ := strings.Cut(string(counts), "syscr:")
	_, err = fmt.Sscan(after, &reads)
	must(r.t, err)
	return reads
}

func (r *rig) openToRead(name string) *os.File {
	r.t.Helper()
	f, err := os.Open(r.root + "/" + name)
	must(r.t, err)
	r.t.Cleanup(func() { f.Close() })
	return f
}

func read(f *os.File) error {
	_, err := f.ReadAt(make([]byte, 1), 0)
	return err
}

func TestTheKernelCachesWhatNoRuleCanStrike(t *testing.T) {
	r := newRig(t)
	r.sh("echo data > backing/f")
	for i, rule := range []string{"io-error op=write,fsync", "hung-io path=*.wal", "torn-write", "bad-read path=other", "io-error after=1h"} {
		rules := r.rules(rule)
		rules[0].Key = fmt.Sprint(i)
		must(t, r.SetRules(t.Context(), rules))
		f, before := r.openToRead("f"), r.requests()
		for range 500 {
			_, err := os.Stat(f.Name())
			must(t, errors.Join(err, read(f)))
		}
		if requests := r.requests() - before; requests > 100 {
			t.Errorf("under %s, 500 reads and stats made %d requests", rule, requests)
		}
	}
}

func TestARenameBringsACachedFileUnderARuleAtOnce(t *testing.T) {
	r := newRig(t)
	r.sh("mkdir -p backing/a/b; echo data | tee backing/a/b/f backing/g backing/h")
	r.set("io-error op=read path=z/b/*; io-error op=read path=*.wal")
	for name, rename := range map[string]func() error{
		"a/b/f": func() error { return os.Rename(r.root+"/a", r.root+"/z") },
		"g":     func() error { return os.Rename(r.root+"/g", r.root+"/g.wal") },
		"h":     func() error { return os.Link(r.root+"/h", r.root+"/h.wal") },
	} {
		f := r.openToRead(name)
		must(t, errors.Join(read(f), read(f), rename()))
		wantError(t, name, read(f), unix.EIO)
	}
	f := r.openToRead("g.wal")
	must(t, os.Rename(r.root+"/g.wal", r.root+"/g"))
	must(t, read(f))
}

func TestTimesIsExactAmongManyCallers(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	r.set("io-error op=fsync times=50")
	var failures atomic.Int64
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 20 {
				if f.Sync() != nil {
					failures.Add(1)
				}
			}
		})
	}
	callers.Wait()
	equal(t, "failures", failures.Load(), 50)
	equal(t, "firings", r.Counts()["io-error 0"].Fired, 50)
	testenv.Eventually(t, "the driver is told", func() bool { return r.changes.Load() > 0 })
}

func TestTheLayerFollowsTheSeedsSequence(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	rule := r.rules("io-error op=write probability=0.3 skip=3 seed=11")[0]
	for i, progress := 0, rule.Progress; i < 200; i++ {
		if i%50 == 0 { // Neither setting it again nor a new driver changes it.
			r.killDriver()
			r.startDriver()
			must(t, r.SetRules(t.Context(), []Rule{rule}))
		}
		equal(t, fmt.Sprint("write ", i, " fails"), write(f) != nil, rule.Rule.Chance(&progress, progress.FirstChance))
	}
}

func TestTimedRulesOpenAndEndInTheLayer(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	r.set("hung-io op=write for=50ms")
	must(t, write(f))
	must(t, write(f))
	equal(t, "holds", r.Counts()["hung-io 0"].Fired, 1)

	r.set("io-error op=write after=1h; io-error op=write errno=EDQUOT after=50ms for=500ms")
	r.killDriver()
	testenv.Eventually(t, "the rule opens", func() bool { return errors.Is(write(f), unix.EDQUOT) })
	testenv.Eventually(t, "the rule ends", func() bool { return write(f) == nil })
	equal(t, "chances before after=", r.Counts()["io-error 0"].Chances, 0)
}

func TestRulesThatCameAndWentLeaveRoomForMore(t *testing.T) {
	r := newRig(t)
	f := r.create("f")
	rules := r.rules("io-error op=write probability=0.000001 seed=1; io-error op=write")
	for i := range 600 {
		last := rules[1].Key
		rules[1].Key = fmt.Sprint("strike ", i)
		must(t, r.SetRules(t.Context(), rules))
		wantError(t, "write", write(f), unix.EIO)
		counts := r.Counts()
		equal(t, "the lasting rule's chances", counts[rules[0].Key].Chances, int64(i+1))
		equal(t, "this rule's and the last one's firings", counts[rules[1].Key].Fired+counts[last].Fired, int64(min(i+1, 2)))
	}
}

// The engine and an unpublish can both set a layer's rules at one moment.
func TestRulesThatAreSetAtOnceAllSucceed(t *testing.T) {
	r := newRig(t)
	failures := make([]error, 8)
	var callers sync.WaitGroup
	for i := range failures {
		callers.Go(func() {
			for range 25 {
				failures[i] = errors.Join(failures[i], r.SetRules(t.Context(), nil))
			}
		})
	}
	callers.Wait()
	must(t, errors.Join(failures...))
}
