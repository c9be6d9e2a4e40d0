package storage_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/internal/storage"
)

func TestLocksNamedInAnyOrderExcludeAndNeverDeadlock(t *testing.T) {
	s := openSite(t, t.TempDir())
	defer s.Close()
	const rounds = 2000
	orders, count := [][]storage.ID{{"a", "b"}, {"b", "a"}, {"c", "b", "a", "b"}}, 0
	var lockers sync.WaitGroup
	for _, ids := range orders {
		lockers.Go(func() {
			for range rounds {
				unlock, err := s.Lock(t.Context(), ids...)
				if err != nil {
					t.Error(err)
					return
				}
				count++
				unlock()
			}
		})
	}
	lockers.Wait()
	if count != rounds*len(orders) {
		t.Fatalf("counted %d", count)
	}
}

func TestALockThatIsGivenUpHoldsNothing(t *testing.T) {
	s := openSite(t, t.TempDir())
	defer s.Close()
	unlock, err := s.Lock(t.Context(), "b")
	s.must(err)
	defer unlock()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if _, err := s.Lock(ctx, "a", "b"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	unlockA, err := s.Lock(t.Context(), "a")
	s.must(err)
	unlockA()
}
