//go:build linux

package fusefs

import (
	"context"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// SetRules is SetHook for Rules.
func (l *Layer) SetRules(rules Rules) {
	if rules == nil {
		l.SetHook(nil)
	} else {
		l.SetHook(rulesHook{rules})
	}
}

// Done is closed when the connection has ended.
func (l *Layer) Done() <-chan struct{} { return l.fs.ctx.Done() }

// StopCaching makes the kernel ask about every file, so that it learns at once
// when the connection ends.
func (l *Layer) StopCaching() {
	l.fs.ending.Store(true)
	l.fs.dropAllAttributes()
}

type rulesHook struct{ Rules }

func (h rulesHook) of(req faults.FileRequest) Hook {
	return h.For(append([]string{req.Path}, req.OtherPaths...))
}

func (h rulesHook) Watches(req faults.FileRequest) bool { return h.of(req).Watches(req) }

func (h rulesHook) File(ctx context.Context, req faults.FileRequest) faults.FileEffect {
	if strike := h.of(req).Chance(req); strike != nil {
		return strike(ctx)
	}
	return faults.FileEffect{}
}
