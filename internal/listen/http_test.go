package listen

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
)

func TestACheckThatHangsFailsTheProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := make(chan struct{})
		defer close(stuck)
		answer := httptest.NewRecorder()
		Monitor(func(context.Context) error { <-stuck; return nil }).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/healthz", nil))
		if answer.Code != http.StatusServiceUnavailable {
			t.Fatalf("got %d: %s", answer.Code, answer.Body)
		}
	})
}
