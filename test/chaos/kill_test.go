package chaos

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/testing/drivertest"
	"github.com/faultcsi/faultcsi/internal/testing/workload"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

const callers = 8

// counted stays on every volume for its whole life, so that a lost rule or
// count shows.
var counted = func() workload.Rule {
	rules, _ := faults.Parse("error rpc=ValidateVolumeCapabilities message=counted")
	return workload.Rule{Rule: rules[0], Source: workload.InMutable}
}()

// tally is what a caller knows of the counted rule's firings.
type tally struct{ heard, sent int64 }

// fire provokes the counted rule, and checks that the driver's count lies between
// the errors that were heard and the calls that were sent.
func (c *tally) fire(t *testing.T, w *workload.Workload) {
	t.Helper()
	err := status.Error(codes.Unavailable, "not sent yet")
	for status.Code(err) == codes.Unavailable {
		c.sent++
		err = w.Call(t.Context(), faults.ValidateVolumeCapabilities)
	}
	drivertest.WantError(t, err, codes.Internal, "counted")
	c.heard++
	if fired := w.StatusOf(counted).Fired; fired < c.heard || fired > c.sent {
		t.Fatalf("the count is %d, not from %d to %d", fired, c.heard, c.sent)
	}
}

// live takes a volume from nothing through a fault, and back to nothing.
func live(t *testing.T, node *workload.Node, name string, fault *faults.Fault, random *rand.Rand) {
	t.Helper()
	rule := workload.RuleFor(fault, workload.InMutable)
	kind := pick(random, workload.Kinds, func(k workload.Kind) bool { return !k.Inline && rule.CanFire(k) })
	w := node.Workload(t, name, kind)
	w.Standing = counted.String()
	w.Mutable = map[string]string{faults.RulesKey: w.Standing}
	var count tally
	if !rule.NeedsNewVolume() {
		w.Start()
		count.fire(t, w)
	}
	w.Try(rule)
	count.fire(t, w)
	drivertest.Must(t, writeStamp(w.Volume, 1))

	if random.IntN(4) == 0 {
		w.Size += 64 << 20
		w.Must(faults.NodeUnpublishVolume, faults.ControllerExpandVolume, faults.NodePublishVolume)
		drivertest.Must(t, checkData(w.Volume, stamp(w.Volume, 1)))
	}
	if random.IntN(2) == 0 {
		restore := node.Workload(t, name+"-restore", kind)
		restore.FromSnapshot(w.SnapshotID()).Size = w.Size
		w.Must(faults.CreateSnapshot)
		restore.Must(drivertest.SetUp...)
		drivertest.Must(t, checkData(restore.Volume, stamp(w.Volume, 1)))
		restore.Remove()
		w.Must(faults.DeleteSnapshot)
	}
	count.fire(t, w)
	w.Remove()
}

// The kills go on until each fault has shown its symptom and healed among them.
// Node-wide faults would strike every caller, and are left to the next test.
func TestKillsLoseAndLeakNothing(t *testing.T) {
	node := workload.StartNode(t)
	for _, kind := range workload.Kinds {
		node.Neighbour(kind.Filesystem)
	}
	node.KilledAtRandom = true
	random := rand.New(rand.NewPCG(*seed, 0))
	catalogue := slices.DeleteFunc(shuffled(random, faults.All()), func(f *faults.Fault) bool { return f.Scope == faults.WholeNode })

	var killed, lives atomic.Int64
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for !t.Failed() {
				n := int(lives.Add(1)) - 1
				if n >= len(catalogue) && killed.Load() >= int64(*kills) {
					return
				}
				fault := catalogue[n%len(catalogue)]
				t.Run(fault.Name, func(t *testing.T) {
					live(t, node, fmt.Sprint("v", n), fault, rand.New(rand.NewPCG(*seed, uint64(n+1))))
				})
			}
		})
	}
	finished := make(chan struct{})
	go func() {
		running.Wait()
		close(finished)
	}()
	for {
		// From 2 ms to 2 s: most drivers die young, and some let the slowest work finish.
		lifetime := time.Duration(math.Pow(1000, random.Float64()) * float64(2*time.Millisecond))
		select {
		case <-time.After(lifetime):
			if !node.IsStarved() {
				node.Restart()
				killed.Add(1)
			}
		case <-finished:
			t.Logf("%d kills, %d volumes", killed.Load(), lives.Load()-callers)
			if !t.Failed() {
				node.Finish()
			}
			return
		}
	}
}

// test/datapath does the same for the faults that strike a running pod.
func TestAFaultOfACallOrOfTheNodeOutlivesTheDriver(t *testing.T) {
	node := workload.StartNode(t)
	for _, fault := range faults.All() {
		if fault.Call == nil && fault.Scope != faults.WholeNode || t.Failed() {
			continue
		}
		t.Run(fault.Name, func(t *testing.T) {
			w := node.Workload(t, fault.Name, workload.Kind{Shape: faults.Shape{Filesystem: faults.Ext4}})
			w.BeforeHealing = w.KillDriver
			w.Try(workload.UsualRule(fault, workload.OnClaim))
			w.Remove()
		})
	}
	if !t.Failed() {
		node.Finish()
	}
}
