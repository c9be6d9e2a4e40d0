package install

import (
	"slices"
	"testing"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

func TestUninstallHealsOnlyWhatStallsADisk(t *testing.T) {
	for _, c := range []struct{ rules, want []string }{
		{[]string{"slow-disk time=20ms", "disk-error", "hung-io", "of-a-later-version"}, nil},
		{[]string{"hung-disk op=read", "disk-full", "hung-disk op=flush"}, []string{"hung-disk"}},
		{[]string{"slow-disk time=1h", "hung-disk"}, []string{"slow-disk", "hung-disk"}},
	} {
		var rules []faults.RuleStatus
		for _, text := range c.rules {
			rules = append(rules, faults.RuleStatus{Rule: text})
		}
		if got := stallingFaults(rules); !slices.Equal(got, c.want) {
			t.Errorf("%q: got %q, want %q", c.rules, got, c.want)
		}
	}
}
