//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/faultcsi/faultcsi/pkg/faulttest"
)

// usersTest stands in for the test of a user, so that its failure is not ours.
type usersTest struct {
	testing.TB
	failures []string
	cleanups []func()
}

func (u *usersTest) Cleanup(f func()) { u.cleanups = append(u.cleanups, f) }

func (u *usersTest) Errorf(format string, args ...any) {
	u.failures = append(u.failures, fmt.Sprintf(format, args...))
}

func (u *usersTest) end() string {
	for _, cleanup := range slices.Backward(u.cleanups) {
		cleanup()
	}
	return strings.Join(u.failures, "\n")
}

func TestTesterHealsItsOwnRulesAndFailsOnOneThatNeverFired(t *testing.T) {
	t.Parallel()
	s := runningScene(t, withRules("stuck-detach"))
	claim := faulttest.Claim(s.Namespace, "data")

	user := &usersTest{TB: t}
	f := faulttest.New(user, s.Config)
	f.Inject(claim, "disk-full")
	f.Inject(claim, "leaked-mount", faulttest.MayNotFire)
	f.Inject(claim, "empty-error")
	f.Inject(claim, "stuck-unpublish")
	f.Heal(claim, "stuck-unpublish")
	if rules := f.Status(claim)[0].Rules; len(rules) != 4 {
		t.Errorf("the status has %+v, want the four rules that are left", rules)
	}
	s.shows(user.end(), "stuck-unpublish was never seen to fire…empty-error was never seen to fire")
	if len(user.failures) != 2 {
		t.Errorf("the failures are %q, want only those two", user.failures)
	}

	s.sh("app", writeMore)
	if rules := s.rulesOf("pvc", "data"); rules != "stuck-detach" {
		t.Errorf("the rules left are %q, want the one that the Tester did not set", rules)
	}
}
