package faults

import (
	"slices"
	"strings"
)

// The prefixes of the annotations that repeat the gist of a Status, for tests that can
// only compare fields. Each is followed by a fault's name.
const (
	// StatePrefix is for the State of the fault's rules.
	StatePrefix = "state." + DriverName + "/"
	// FiredPrefix is for "true" once one of them has fired, and "false" until then.
	FiredPrefix = "fired." + DriverName + "/"
)

// telling has the states in the order in which one of a fault's rules speaks for the rest.
var telling = []State{Active, AwaitingRemount, Armed, Pending, Refused, Done}

// Summary returns the annotations that go with the status.
func (s Status) Summary() map[string]string {
	summary := map[string]string{}
	for _, rule := range s.Rules {
		stateKey, firedKey := StatePrefix+rule.Fault, FiredPrefix+rule.Fault
		other, hasOther := summary[stateKey]
		if !hasOther {
			summary[firedKey] = "false"
		}
		if !hasOther || slices.Index(telling, rule.State) < slices.Index(telling, State(other)) {
			summary[stateKey] = string(rule.State)
		}
		if rule.Fired > 0 {
			summary[firedKey] = "true"
		}
	}
	return summary
}

// IsSummaryKey reports whether an annotation is one of a Summary's.
func IsSummaryKey(key string) bool {
	return strings.HasPrefix(key, StatePrefix) || strings.HasPrefix(key, FiredPrefix)
}
