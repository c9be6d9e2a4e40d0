package testenv

import (
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/internal/poll"
)

// patience is generous because only a failing test ever uses it up.
const patience = time.Minute

// Eventually waits until the condition holds, and ends the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !poll.Within(patience, condition) {
		t.Fatalf("waited %v in vain for this: %s", patience, what)
	}
}
