package faults

import (
	"maps"
	"time"
)

// Dormant returns the rule with so long an after= that it does not fire. A volume that
// is set up under it still gets the layer that the fault needs.
func (r Rule) Dormant() Rule {
	const long = 1000 * time.Hour
	dormant := Rule{Fault: r.Fault, values: map[string]value{}}
	maps.Copy(dormant.values, r.values)
	dormant.values[afterOption.Name] = typed[time.Duration]{long, durationKind.format(long)}
	return dormant
}
