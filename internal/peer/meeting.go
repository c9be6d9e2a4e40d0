package peer

import (
	"context"
	"sync"
	"time"
)

// longestWaitPaused bounds how long a node holds its pods' writes for another node to pause its own.
const longestWaitPaused = 20 * time.Second

// Meeting is where the nodes that share a group snapshot wait for each other.
type Meeting struct {
	Host Node
	// Name is new for each attempt.
	Name string
	Size int
}

// stage is a point in a group snapshot that no node passes until all have reached it.
type stage string

const (
	// unheld: no rule delays the call. So none keeps another node's volumes locked.
	unheld stage = "unheld"
	// locked: the node has its volumes' locks. So none is paused while another waits for one.
	locked stage = "locked"
	// paused: all the group's volumes are now paused at once.
	paused stage = "paused"
)

func (s *Server) awaitStage(ctx context.Context, meeting Meeting, at stage) error {
	if at == paused {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, longestWaitPaused)
		defer cancel()
	}
	meeting.Name += "/" + string(at)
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
	if r.present++; r.present == meeting.Size {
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
