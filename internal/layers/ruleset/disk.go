//go:build linux

package ruleset

import (
	"context"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/faultcsi/faultcsi/internal/layers/fusedisk"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// diskRule is a rule, and the requests that are its chances.
type diskRule struct {
	*rule
	ops    []faults.DiskOp
	within faults.Extents
}

type diskRules []diskRule

// Disk returns the rules for a disk layer, which are nil if there are none.
func (rules InForce) Disk() fusedisk.Rules {
	if len(rules) == 0 {
		return nil
	}
	var all diskRules
	for _, r := range rules {
		within := r.blocks
		if !r.HasPath() {
			within = faults.Extents{r.ByteRange()}
		}
		all = append(all, diskRule{r, r.Fault.Disk.On(r.Rule), within})
	}
	return all.strike
}

// strike gives each rule its chance once those before it have let go of the request,
// unless they have failed it.
func (all diskRules) strike(ctx context.Context, request faults.DiskRequest) (effect faults.DiskEffect) {
	for _, r := range all {
		if !slices.Contains(r.ops, request.Op) || request.Op != faults.DiskFlush && !r.within.Overlap(request.Extent) {
			continue
		}
		chance := r.chance()
		if chance == 0 {
			continue
		}
		if firing, fired := r.fire(chance); fired {
			effect = effect.Then(r.strike(ctx, firing, request))
		}
		if effect.Errno != 0 {
			break
		}
	}
	return effect
}

func (r diskRule) strike(ctx context.Context, firing faults.LayerFiring, request faults.DiskRequest) (effect faults.DiskEffect) {
	defer func() {
		if cause := recover(); cause != nil {
			r.notePanic(cause)
			effect = faults.DiskEffect{Errno: unix.EIO}
		}
		r.letGo()
	}()
	return r.Fault.Disk.Strike(ctx, faults.DiskFiring{LayerFiring: firing, Range: r.within}, request)
}
