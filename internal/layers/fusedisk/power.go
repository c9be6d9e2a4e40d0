//go:build linux

package fusedisk

import (
	"context"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// power is the time from one power cut to the next.
type power struct {
	// The context ends at the cut, and with it the wait of each request that a rule holds.
	context.Context
	cut context.CancelFunc
	// unruled is set while the filesystem recovers, which no rule may strike.
	unruled bool
}

func newPower(unruled bool) *power {
	ctx, cut := context.WithCancel(context.Background())
	return &power{ctx, cut, unruled}
}

// CutPower fails every request from now on, those that are held too, and loses the
// unflushed sectors that keep does not spare.
func (l *Layer) CutPower(keep faults.Keep, seed uint64) (faults.Loss, error) {
	// A write or a flush that is past its rules meets the cache, so that stops first.
	l.disk.cache.PowerOff()
	l.disk.power.Load().cut()
	return l.disk.cache.Cut(keep, seed)
}

// PowerOn lets requests through again, and says whether they meet the rules.
func (l *Layer) PowerOn(ruled bool) {
	if now := l.disk.power.Load(); now.Err() != nil || now.unruled == ruled {
		l.disk.cache.PowerOn()
		l.disk.power.Store(newPower(!ruled))
	}
}
