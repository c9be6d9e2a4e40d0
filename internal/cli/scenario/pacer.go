package scenario

import (
	"context"
	"errors"
	"time"
)

// Looks come ever more seldom while nothing changes, since each check costs CPU on both sides.
const (
	shortestPause = time.Second
	longestPause  = 4 * time.Second
)

// pacer spaces the looks of one wait.
type pacer struct {
	app   application
	pause time.Duration
	// done, unless nil, ends the wait with errDone.
	done <-chan struct{}
}

var errDone = errors.New("there is no more to wait for")

// wait returns after a pause of no more than most, or sooner if the pods turn ready or unready.
func (p *pacer) wait(ctx context.Context, most time.Duration) error {
	p.pause = min(max(2*p.pause, shortestPause), longestPause)
	timer := time.NewTimer(min(p.pause, most))
	defer timer.Stop()
	ready := func() bool { return p.app.pods().unready(0) == nil }
	for wasReady := ready(); ready() == wasReady; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.done:
			return errDone
		case <-timer.C:
			return nil
		case <-p.app.changed():
		}
	}
	p.pause = 0
	return nil
}
