package peer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

// longestWaitPaused bounds how long a node holds its pods' writes for another node to pause its own.
const longestWaitPaused = 20 * time.Second

// Meeting is where the nodes that share a group snapshot wait for each other.
// It has stages, and no member passes one until all have reached it.
type Meeting struct {
	Host Node
	// Name is new for each attempt.
	Name string
	// Members take their volumes' locks in this order. It is sorted, so that
	// two groups can never each have a lock that the other waits for.
	Members []string
}

// awaitTurn returns once no rule delays the call on any member, and the members
// before this one have their locks.
func (s *Server) awaitTurn(ctx context.Context, meeting Meeting) error {
	return s.awaitLocks(ctx, meeting, 0, slices.Index(meeting.Members, s.store.Node))
}

// awaitAllLocked follows awaitTurn and the locking. So no volume is paused while a member waits for a lock.
func (s *Server) awaitAllLocked(ctx context.Context, meeting Meeting) error {
	return s.awaitLocks(ctx, meeting, slices.Index(meeting.Members, s.store.Node)+1, len(meeting.Members))
}

// awaitLocks passes the stages at which first, and so on up to last, of the members have their locks.
func (s *Server) awaitLocks(ctx context.Context, meeting Meeting, first, last int) error {
	for count := first; count <= last; count++ {
		if err := s.awaitStage(ctx, meeting, fmt.Sprint(count, " locked")); err != nil {
			return err
		}
	}
	return nil
}

// awaitAllPaused returns when all the group's volumes are paused at once.
func (s *Server) awaitAllPaused(ctx context.Context, meeting Meeting) error {
	ctx, cancel := context.WithTimeout(ctx, longestWaitPaused)
	defer cancel()
	return s.awaitStage(ctx, meeting, "paused")
}

func (s *Server) awaitStage(ctx context.Context, meeting Meeting, stage string) error {
	meeting.Name += "/" + stage
	_, err := meet.Call(ctx, s.peers, meeting.Host, meeting)
	return err
}

// meetings are those that this node hosts.
type meetings struct {
	mu    sync.Mutex
	rooms map[string]*room
}

type room struct {
	present int
	full    chan struct{}
}

// join returns when all who are to meet are waiting at once.
func (m *meetings) join(ctx context.Context, meeting Meeting) (Empty, error) {
	m.mu.Lock()
	if m.rooms == nil {
		m.rooms = map[string]*room{}
	}
	r := m.rooms[meeting.Name]
	if r == nil {
		r = &room{full: make(chan struct{})}
		m.rooms[meeting.Name] = r
	}
	if r.present++; r.present == len(meeting.Members) {
		close(r.full)
		delete(m.rooms, meeting.Name)
	}
	m.mu.Unlock()

	select {
	case <-r.full:
		return Empty{}, nil
	case <-ctx.Done():
		m.mu.Lock()
		defer m.mu.Unlock()
		if r.present--; r.present == 0 {
			delete(m.rooms, meeting.Name)
		}
		return Empty{}, ctx.Err()
	}
}
