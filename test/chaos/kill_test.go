package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const callers = 8

// counted stays on every volume for its whole life, so that a lost rule or
// count shows.
const counted = "error rpc=ValidateVolumeCapabilities message=counted"

// trouble is a rule, and the text of the errors that it causes.
type trouble struct{ rule, symptom string }

var troubles = []trouble{
	{"bad-superblock times=2", "bad superblock"},
	{"fsck-errors times=2", "'fsck' found errors"},
	{"missing-staging-device times=2", "does not exist"},
	{"device-not-found times=2", "failed to find device path"},
	{"stuck-unpublish times=2", "target is busy"},
	{"stray-files times=2", "directory not empty"},
	{"error rpc=NodeStage,NodePublish,ControllerPublish when=after message=late times=3", "late"},
	{"leaked-mount for=20ms", "VolumeInUse"},
	{"extra-mount-ref disk-full private-mount", ""},
	{"power-loss", ""},
	{"read-only", ""},
	{"disk-failure", ""},
	{"slow-io time=1ms", ""},
}

// caller takes volumes through their lives, retrying as kubelet does.
type caller struct {
	ctx    context.Context
	driver *drivertest.Driver
	random *rand.Rand
	calls  *atomic.Int64
	// err is the first failure, after which the caller does nothing.
	err error
}

func isLost(err error) bool {
	code := status.Code(err)
	return code == codes.Unavailable || code == codes.Aborted
}

func (c *caller) retry(what, symptom string, call func() error) {
	for c.err == nil {
		err := call()
		c.calls.Add(1)
		if err == nil {
			return
		}
		if !isLost(err) && (symptom == "" || !strings.Contains(err.Error(), symptom)) {
			c.err = fmt.Errorf("%s: %w", what, err)
		}
	}
}

func (c *caller) do(v *drivertest.Volume, symptom string, calls ...faults.RPC) {
	for _, rpc := range calls {
		c.retry(string(rpc)+" of "+v.ID, symptom, func() error { return v.Call(c.ctx, rpc) })
	}
}

func (c *caller) setRules(v *drivertest.Volume, rules string) {
	c.retry("setting "+rules, "", func() error { return v.TrySetRules(c.ctx, counted+"\n"+rules) })
}

func (c *caller) check(test func() error) {
	if c.err == nil {
		c.err = test()
	}
}

// count fires the counted rule, and checks that the driver's count lies between
// the errors that were heard and the calls that were sent.
func (c *caller) count(v *drivertest.Volume, heard, sent *int64) {
	c.retry("firing the counted rule", "", func() error {
		*sent++
		err := v.Call(c.ctx, faults.ValidateVolumeCapabilities)
		if status.Convert(err).Message() == "counted" {
			*heard++
			return nil
		}
		return cmp.Or(err, errors.New("the rule was lost"))
	})
	c.retry("reading the status", "", func() error {
		response, err := v.Answer(c.ctx, faults.ControllerGetVolume)
		if err != nil {
			return err
		}
		got, err := faults.ParseStatus(response.(*csi.ControllerGetVolumeResponse).GetVolume().GetVolumeContext()[faults.StatusKey])
		if err == nil && (got.Rules[0].Fired < *heard || got.Rules[0].Fired > *sent) {
			return fmt.Errorf("the count is %d, not from %d to %d", got.Rules[0].Fired, *heard, *sent)
		}
		return err
	})
}

func (c *caller) live(name string) {
	kind := kinds[c.random.IntN(len(kinds))]
	v := c.driver.Volume(name, kind).WithRules(counted)
	up, down := drivertest.SetUp[1:], drivertest.TearDown[:3]
	var heard, sent int64
	c.do(v, "", drivertest.SetUp...)
	for n := range 3 {
		c.check(func() error { return writeStamp(v, n) })
		t := troubles[c.random.IntN(len(troubles))]
		c.setRules(v, t.rule)
		c.do(v, t.symptom, slices.Concat(down, up)...)
		c.count(v, &heard, &sent)
		c.setRules(v, "")
		c.do(v, "", faults.NodeUnpublishVolume)
		if c.random.IntN(4) == 0 {
			v.Size += 64 << 20
			c.do(v, "", faults.ControllerExpandVolume)
		}
		c.do(v, "", faults.NodePublishVolume)
		c.check(func() error { return checkData(v, stamp(v, n)) })
		if c.err != nil {
			c.err = fmt.Errorf("%s, %q, under %s: %w", v.ID, kind, t.rule, c.err)
			return
		}
	}
	restore := c.driver.Volume(name+"r", kind).FromSnapshot(v.SnapshotID())
	restore.Size = v.Size
	c.do(v, "", faults.CreateSnapshot)
	c.do(restore, "", drivertest.SetUp...)
	c.check(func() error { return checkData(restore, stamp(v, 2)) })
	c.do(restore, "", drivertest.TearDown...)
	c.do(v, "", append([]faults.RPC{faults.DeleteSnapshot}, drivertest.TearDown...)...)
}

func TestKillsLoseAndLeakNothing(t *testing.T) {
	d := drivertest.Start(t)
	ctx, abort := context.WithCancel(t.Context())
	defer abort()
	var finishing atomic.Bool
	var calls, lives atomic.Int64
	var running sync.WaitGroup
	for i := range uint64(callers) {
		running.Go(func() {
			c := caller{ctx: ctx, driver: d, random: rand.New(rand.NewPCG(*seed, i)), calls: &calls}
			for c.err == nil && !finishing.Load() {
				c.live(fmt.Sprint("v", lives.Add(1)))
			}
			if c.err != nil && ctx.Err() == nil {
				abort()
				t.Errorf("%v\n%s", c.err, history(d, c.err))
			}
		})
	}
	random := rand.New(rand.NewPCG(*seed, callers))
	for range *kills {
		select {
		case <-time.After(time.Duration(random.Int64N(int64(200 * time.Millisecond)))): // The random moment.
			d.Restart()
		case <-ctx.Done():
		}
	}
	finishing.Store(true)
	running.Wait()
	if !t.Failed() {
		d.WantNothingLeft()
	}
	t.Logf("%d kills, %d calls, %d volumes", *kills, calls.Load(), lives.Load())
}

// history returns the driver's restarts and last words about the volume in an error.
func history(d *drivertest.Driver, err error) string {
	id := regexp.MustCompile(`vol-\w+`).FindString(err.Error())
	lines := slices.DeleteFunc(strings.Split(d.Log(), "\n"), func(line string) bool {
		return !strings.Contains(line, id) && !strings.Contains(line, `"serving"`)
	})
	return strings.Join(lines[max(0, len(lines)-20):], "\n")
}
