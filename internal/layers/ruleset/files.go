//go:build linux

package ruleset

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/fusefs"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// hook is the rules that can strike one file, in order. It never changes.
type hook []choice

// choice is a rule, and the operations on the file that are its chances.
type choice struct {
	rule    *rule
	chances faults.FileChances
}

func (h hook) Watches(request faults.FileRequest) bool {
	return slices.ContainsFunc(h, func(c choice) bool { return c.chances.Include(request) && c.rule.isOpen() })
}

func (h hook) Chance(request faults.FileRequest) fusefs.Strike {
	for i, c := range h {
		if !c.chances.Include(request) {
			continue
		}
		chance := c.rule.chance()
		if chance == 0 {
			continue
		}
		if firing, fired := c.rule.fire(chance); fired {
			return h[i:].strike(firing, request)
		}
	}
	return nil
}

// strike is for a firing of the first rule. The others get their chance once it
// has let go of the operation, unless it has failed the operation.
func (h hook) strike(firing faults.LayerFiring, request faults.FileRequest) fusefs.Strike {
	return func(ctx context.Context) (effect faults.FileEffect) {
		h[0].rule.strikeFile(ctx, firing, request, &effect)
		if effect.Errno != 0 || effect.Tear != nil {
			return effect
		}
		if next := h[1:].Chance(request); next != nil {
			return effect.Then(next(ctx))
		}
		return effect
	}
}

// strikeFile says what a firing does to an operation.
func (r *rule) strikeFile(ctx context.Context, firing faults.LayerFiring, request faults.FileRequest, effect *faults.FileEffect) {
	defer func() {
		if cause := recover(); cause != nil {
			r.notePanic(cause)
			*effect = faults.FileEffect{Errno: unix.EIO}
		}
		if effect.Tear == nil {
			r.letGo()
			return
		}
		effect.Tear = func() {
			defer r.letGo()
			r.set.driver.Finish(r.key)
		}
	}()
	r.Fault.File.Strike(ctx, firing, request, effect)
}

// fileRules is all the rules that are in force, as for a file that they all match.
type fileRules struct {
	hook
	byPath bool
}

// Files returns the rules for a file layer, which are nil if there are none.
func (rules InForce) Files() fusefs.Rules {
	if len(rules) == 0 {
		return nil
	}
	var all fileRules
	for _, r := range rules {
		all.hook = append(all.hook, choice{r, r.Fault.File.On(r.Rule)})
		all.byPath = all.byPath || r.HasPath()
	}
	return all
}

func (all fileRules) ByPath() bool { return all.byPath }

func (all fileRules) For(paths []string) fusefs.Hook {
	var chosen hook
	for _, c := range all.hook {
		if c.chances = c.rule.Narrow(c.chances, paths); c.chances != (faults.FileChances{}) {
			chosen = append(chosen, c)
		}
	}
	if slices.Equal(chosen, all.hook) { // The layer keeps the answer for each file.
		return all.hook
	}
	return chosen
}
