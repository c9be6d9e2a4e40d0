// Package trace keeps a bounded history of the CSI calls that a node answered,
// and serves it to clients.
package trace

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Port is where a node serves its history. It listens on the pod's loopback
// address, so only those who may forward a port to the pod can read it.
const (
	Port    = "9809"
	Address = "127.0.0.1:" + Port
)

// Call is one CSI call. It has no field for a request's secrets or parameters.
type Call struct {
	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration,omitempty"`
	Node     string        `json:"node"`
	// RPC is the method's name, such as NodeStageVolume.
	RPC faults.RPC `json:"rpc"`
	// Volume is the volume's CSI ID, and VolumeName its PersistentVolume's name.
	Volume     string `json:"volume,omitempty"`
	VolumeName string `json:"volumeName,omitempty"`
	// Path is the staging or target path of a call that has one.
	Path    string     `json:"path,omitempty"`
	Code    codes.Code `json:"code"`
	Message string     `json:"message,omitempty"`
	// Rules are the rules that fired during the call.
	Rules []string `json:"rules,omitempty"`
	// Finished is false while the call runs, and for good if the driver died in it.
	Finished bool `json:"finished"`
	// Seq pairs the records of a call's start and end.
	Seq uint64 `json:"seq"`
}

// Succeeded reports whether the call has been answered with OK.
func (c Call) Succeeded() bool { return c.Finished && c.Code == codes.OK }

// Result is the call's answer as its caller would print it.
func (c Call) Result() string {
	switch {
	case !c.Finished:
		return "no answer"
	case c.Code == codes.OK:
		return "OK"
	}
	return fmt.Sprintf("rpc error: code = %s desc = %s", c.Code, c.Message)
}

// Merge orders the records of any number of nodes by their start, and keeps
// one for each call: that of its end, if there is one.
func Merge(records []Call) []Call {
	// Seq starts again when a driver does, so it identifies nothing by itself.
	type identity struct {
		node  string
		seq   uint64
		start int64
	}
	latest := make(map[identity]Call, len(records))
	for _, record := range records {
		id := identity{record.Node, record.Seq, record.Start.UnixNano()}
		if !latest[id].Finished {
			latest[id] = record
		}
	}
	calls := make([]Call, 0, len(latest))
	for _, call := range latest {
		calls = append(calls, call)
	}
	slices.SortFunc(calls, func(a, b Call) int {
		return cmp.Or(a.Start.Compare(b.Start), cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Node, b.Node))
	})
	return calls
}
