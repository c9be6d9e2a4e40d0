package faults

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
)

var (
	latencyOption = newOption("time", durationKind, "the time to add to each operation; 100ms if nothing else is set")
	rateOption    = newOption("rate", rateKind, "the most bytes a second that reads and writes may move together")
)

const defaultLatency = 100 * time.Millisecond

var rateKind = kind[int64]{
	placeholder: "SIZE",
	parse: func(text string) (int64, error) {
		rate, err := ParseSize(strings.TrimSuffix(strings.ToLower(text), "/s"))
		if err != nil || rate == 0 {
			return 0, errors.New("not a rate such as 64Ki or 10Mi/s")
		}
		return rate, nil
	},
	format: formatSize,
}

func init() {
	register(Fault{
		Name:     "slow-io",
		Section:  FileLayer,
		Summary:  "Each file operation takes longer, or reads and writes are held to a rate.",
		Options:  []Option{latencyOption.Option, jitterOption.Option, rateOption.Option, opOption.Option, pathOption.Option},
		Symptom:  Symptom{Where: InPod},
		Provoked: ByFileActivity,
		Heals:    "Waiting operations go ahead at once.",
		Needs:    Needs{FileLayer: true},
		File: &FileHooks{
			On: func(r Rule) (chances FileChances) {
				chosen := chosenCalls(r).Calls
				if latency(r) > 0 || jitterOption.of(r) > 0 {
					chances.Calls = chosen
				}
				if rateOption.of(r) > 0 {
					chances.Transfers = chosen
				}
				return chances
			},
			Holds: true,
			Strike: func(ctx context.Context, s LayerFiring, req FileRequest, _ *FileEffect) {
				until := s.Began
				if rate := rateOption.of(s.Rule); rate > 0 && req.Size > 0 {
					until = s.Pace.reserve(until, time.Duration(req.Size)*time.Second/time.Duration(rate))
				}
				if !req.BytesOnly {
					until = until.Add(s.jittered(latency(s.Rule), jitterOption.of(s.Rule)))
				}
				s.holdUntil(ctx, until)
			},
		},
	})
}

func latency(r Rule) time.Duration {
	d, set := latencyOption.lookup(r)
	if !set && !isCapped(r) && jitterOption.of(r) == 0 {
		return defaultLatency
	}
	return d
}

// Pace shares one rule's rate among all its callers. The zero value is ready.
type Pace struct {
	mu        sync.Mutex
	busyUntil time.Time
}

// reserve returns when a transfer of this length ends, after those before it.
func (p *Pace) reserve(now time.Time, length time.Duration) time.Time {
	// A caller needs a moment between transfers, which must not lower its rate.
	const credit = 5 * time.Millisecond
	p.mu.Lock()
	defer p.mu.Unlock()
	if earliest := now.Add(-credit); p.busyUntil.Before(earliest) {
		p.busyUntil = earliest
	}
	p.busyUntil = p.busyUntil.Add(length)
	return p.busyUntil
}

// holdUntil delays an operation. A slow disk gives no EINTR, so the end of ctx only
// limits what is left of the wait: a caller that the layer cannot see may survive its signal.
func (s Firing) holdUntil(ctx context.Context, deadline time.Time) {
	const (
		afterSignal = time.Second
		// lastStretch cannot be cut short. Most waits fit in it, and so take one timer.
		lastStretch = 20 * time.Millisecond
	)
	if coarse := time.Until(deadline) - lastStretch; coarse > 0 && !s.sleep(ctx, coarse) {
		s.sleep(context.WithoutCancel(ctx), min(time.Until(deadline), afterSignal))
		return
	}
	sleepPrecisely(time.Until(deadline))
}
