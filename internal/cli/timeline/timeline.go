// Package timeline says what happened in a namespace over a stretch of time: which
// faults were in force, what the check and the pods said, and what Kubernetes and the
// driver did. [Record] follows a namespace as it goes, and [Rebuild] looks back.
package timeline

import (
	"time"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// Timeline is one namespace from Start to End. Each list is oldest first.
type Timeline struct {
	Namespace string    `json:"namespace"`
	Start     time.Time `json:"start"`
	End       time.Time `json:"end"`

	Steps     []Step      `json:"steps,omitempty"`
	Faults    []Fault     `json:"faults,omitempty"`
	Checks    []Check     `json:"checks,omitempty"`
	Readiness []Readiness `json:"readiness,omitempty"`
	Restarts  []Restart   `json:"restarts,omitempty"`
	Events    []Event     `json:"events,omitempty"`
	Calls     []Call      `json:"calls,omitempty"`

	// Missing says what the timeline lacks, and why.
	Missing []string `json:"missing,omitempty"`
}

// Step is something that a scenario began to do.
type Step struct {
	Time time.Time `json:"time"`
	What string    `json:"what"`
}

// Fault is the window of one rule on one object.
type Fault struct {
	Target string    `json:"target"`
	Rule   string    `json:"rule"`
	Set    time.Time `json:"set"`
	// Fired is the first firing, and zero if there was none.
	Fired time.Time `json:"fired,omitzero"`
	// Ended is when the rule and its damage were gone, and zero if they outlast the timeline.
	Ended time.Time `json:"ended,omitzero"`
}

// Check is one or more runs of the check in a row that had the same result.
type Check struct {
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Runs   int       `json:"runs"`
	Passed bool      `json:"passed"`
	// Output says why it failed.
	Output string `json:"output,omitempty"`
}

// PodState is what a pod says of itself.
type PodState string

// The states of a pod.
const (
	Ready       PodState = "ready"
	NotReady    PodState = "not-ready"
	Terminating PodState = "terminating"
	// Unknown is for a time of which the cluster has kept no record.
	Unknown PodState = "unknown"
)

// Readiness is a stretch in which a pod's state did not change. A pod that is gone, or
// that has run to its end, has none.
type Readiness struct {
	Pod   string    `json:"pod"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	State PodState  `json:"state"`
	// Reason is a word such as CrashLoopBackOff.
	Reason string `json:"reason,omitempty"`
}

// Restart is a container that kubelet started again.
type Restart struct {
	Time      time.Time `json:"time"`
	Pod       string    `json:"pod"`
	Container string    `json:"container"`
	// Reason says how its last run ended.
	Reason string `json:"reason,omitempty"`
}

// Event is a Kubernetes event, with the times of its first and last occurrence.
type Event struct {
	Time time.Time `json:"time"`
	faulttest.Event
}

// Call is a CSI call. Polls that went well are left out.
type Call struct {
	// Target is the claim whose volume the call is for.
	Target string `json:"target"`
	faulttest.Call
	// Disorder says how the call breaks the CSI order, if it does.
	Disorder string `json:"disorder,omitempty"`
}
