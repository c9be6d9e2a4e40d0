package engine

import (
	"context"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// The world's pod never starts a container, and its volume is back at once from a cut.

func (w *world) CutPower([]faults.PowerCut) error     { return nil }
func (fakeKernel) CanCut() error                      { return nil }
func (fakeKernel) AwaitsContainer() bool              { return true }
func (fakeKernel) WasCut() bool                       { return true }
func (fakeKernel) Loss() (faults.Loss, bool)          { return faults.Loss{}, false }
func (fakeKernel) RestorePower(context.Context) error { return nil }

func TestACutWaitsOnlySoLongForAContainer(t *testing.T) {
	inWorld(t, "power-loss", func(w *world) {
		time.Sleep(longestPostponement - time.Second)
		w.wantRule(faults.Armed, 0)
		time.Sleep(2 * time.Second)
		if got := w.wantRule(faults.Done, 1); got.Reason != "no container was running on the volume" {
			w.t.Fatalf("got %+v", got)
		}
	})
}
