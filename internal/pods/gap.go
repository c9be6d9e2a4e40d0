package pods

import "github.com/faultcsi/faultcsi/pkg/faults"

// Gap is what must happen to a volume between its old pod and its new one. Each
// gap includes the smaller ones.
type Gap int

// The gaps.
const (
	// NoGap means that no new pod is needed.
	NoGap Gap = iota
	// Unmounted is reached once the old pod has let go. The volume may stay staged and attached.
	Unmounted
	// Detached is reached once no node has the volume, so that the new pod repeats every step.
	Detached
)

// GapFor returns the gap that gives a rule its chance to fire.
func GapFor(rule faults.Rule) Gap {
	switch rule.Fault.Provoked {
	case faults.ByNewPod:
		return Unmounted
	case faults.ByNewMount, faults.ByPodDeletion:
		return Detached
	case faults.ByNamedCall:
		gap := NoGap
		for _, call := range faults.RPCs() {
			if rule.Strikes(call) {
				gap = max(gap, gapForStep[call.Facts().Step])
			}
		}
		return gap
	}
	return NoGap
}

var gapForStep = map[faults.Step]Gap{faults.StepPublish: Unmounted, faults.StepStage: Detached, faults.StepAttach: Detached}

// GapForLayer returns the gap in which a volume gets the layer that a fault may need.
func GapForLayer(fault *faults.Fault) Gap {
	if fault.Needs.DiskLayer || fault.Needs.DiskLayerIfRaw {
		return Detached
	}
	if fault.Needs.FileLayer {
		return Unmounted
	}
	return NoGap
}
