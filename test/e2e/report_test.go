//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/internal/cli/timeline"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestReportRebuildsAHandWrittenTest(t *testing.T) {
	t.Parallel()
	const rule = `error rpc=NodeUnpublishVolume message="<b>stuck</b>"`
	s := runningScene(t)
	s.inject("data", rule)
	s.kubectl("delete", "pod", "app", "--wait=false")
	s.waitFired("data", "error", 1)
	s.heal("data")
	s.kubectl("delete", "pvc", "data")

	// With the pod and the claim gone, only events lead to the volume.
	var past timeline.Timeline
	s.eventually("the event that says that the rule is healed", func() error {
		s.must(json.Unmarshal([]byte(s.faultcsi("report", "-o", "json")), &past))
		if !slices.ContainsFunc(past.Events, func(e timeline.Event) bool { return e.Reason == faults.EventHealed }) {
			return fmt.Errorf("there are only %v", past.Events)
		}
		return nil
	})
	// A test beside this one may have a rule on a Node.
	past.Faults = slices.DeleteFunc(past.Faults, func(f timeline.Fault) bool { return strings.HasPrefix(f.Target, "node/") })
	struck := slices.IndexFunc(past.Calls, func(c timeline.Call) bool { return c.Target == "pvc/data" && len(c.Rules) > 0 })
	if len(past.Faults) != 1 || struck < 0 {
		t.Fatalf("want one fault and a call that it struck in %+v", past)
	}
	if window, call := past.Faults[0], past.Calls[struck]; window.Rule != call.Rules[0] || call.Start.After(window.Ended) {
		t.Errorf("the call %+v does not match the window %+v", call, window)
	}
	s.shows(s.faultcsi("report"), "<!DOCTYPE html>…NodeUnpublishVolume for pvc/data…&lt;b&gt;stuck")
}
