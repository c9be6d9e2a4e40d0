package faults

import (
	"maps"
	"testing"
)

func TestASummaryHasTheMostTellingStateOfEachFault(t *testing.T) {
	got := Status{Rules: []RuleStatus{
		{Fault: "error", State: Done, Fired: 2}, {Fault: "error", State: Armed}, {Fault: "error", State: Refused}, {Fault: "hang", State: Pending},
	}}.Summary()
	want := map[string]string{
		"state.faultcsi.io/error": "armed", "fired.faultcsi.io/error": "true",
		"state.faultcsi.io/hang": "pending", "fired.faultcsi.io/hang": "false",
	}
	if !maps.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestNoSummaryKeyPassesForAMisspeltOne(t *testing.T) {
	for _, name := range Names() {
		for key := range (Status{Rules: []RuleStatus{{Fault: name}}}).Summary() {
			if err := CheckKey(key); err != nil || !IsSummaryKey(key) {
				t.Errorf("%s: %v", key, err)
			}
		}
	}
}
