package workload

import (
	"strings"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// KillDriver is for BeforeHealing in a trial of one rule. It kills the driver and
// starts another, and fails the test unless the fault goes on as it was, with its
// count. Meanwhile a running pod must see the same symptom, unless that is a held
// operation, which must then go ahead.
func (w *Workload) KillDriver() {
	w.t.Helper()
	r := w.rules[0]
	count, underPod := w.StatusOf(r.Rule).Fired, w.running && r.Fault.Call == nil
	wantSign := func(want sign, when string, look func()) {
		best := r.best
		r.best = absent
		if look(); r.best != want {
			w.fatalf("%s is %s %s, want %s", r, r.best, when, want)
		}
		r.best = best
	}

	w.tell("the driver is killed")
	w.node.Kill()
	if underPod && r.symptom.like == aHold {
		wantSign(absent, "with no driver", w.operate)
	} else if underPod && r.Fault.Scope != faults.WholeNode {
		wantSign(shown, "with no driver", w.operate)
	}

	// A rule may keep the new driver from answering, so only its log tells that it is up.
	starts := func() int { return strings.Count(w.node.Log(), `"msg":"serving"`) }
	before := starts()
	w.node.Launch()
	w.await("a new driver", func() bool { return starts() > before })
	w.await(r.String()+" to have kept its count", func() bool { return w.StatusOf(r.Rule).Fired >= count })
	if blocked := len(w.calls); underPod {
		wantSign(shown, "with a new driver", w.advance)
	} else if w.advance(); len(w.calls) != blocked && !r.Fault.Once {
		w.fatalf("%s no longer fails its call", r)
	}
}

// Reboot takes away the node's mounts and devices, and brings its neighbours back.
func (n *Node) Reboot() {
	n.t.Helper()
	for _, neighbour := range n.neighbours {
		neighbour.StopPod()
	}
	n.Driver.Reboot()
	for _, neighbour := range n.neighbours {
		neighbour.Must(neighbour.setUp()...)
	}
}
