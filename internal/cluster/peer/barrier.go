package peer

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer/peerpb"
)

// longestWaitPaused bounds how long a node holds its pods' writes for another node to pause its own.
const longestWaitPaused = 20 * time.Second

// Barrier keeps in step the nodes that each take a part of one group snapshot.
// It has phases, and no party passes one until all have reached it. For two nodes:
//
//	"0 locked"  no rule delays the call any more; the first node locks its volumes
//	"1 locked"  the second node locks its volumes
//	"2 locked"  both pause their volumes
//	"paused"    both copy their volumes, and let them go on
type Barrier struct {
	// Host is the node that counts the arrivals.
	Host discovery.Node
	// Name is new for each attempt.
	Name string
	// Parties are the nodes, in the order in which they lock their volumes. It is
	// sorted, so that two groups can never each have a lock that the other waits for.
	Parties []string
}

// party is one node's place in a barrier.
type party struct {
	barrier Barrier
	node    string
	peers   *Client
}

func (p party) position() int { return slices.Index(p.barrier.Parties, p.node) }

// awaitTurnToLock returns once no rule delays the call on any node, and the nodes before this one have their locks.
func (p party) awaitTurnToLock(ctx context.Context) error {
	return p.passLockPhases(ctx, 0, p.position())
}

// awaitAllLocked is called with this node's locks held. It keeps any volume from being paused while a node waits for a lock.
func (p party) awaitAllLocked(ctx context.Context) error {
	return p.passLockPhases(ctx, p.position()+1, len(p.barrier.Parties))
}

func (p party) passLockPhases(ctx context.Context, first, last int) error {
	for count := first; count <= last; count++ {
		if err := p.pass(ctx, fmt.Sprint(count, " locked")); err != nil {
			return err
		}
	}
	return nil
}

// awaitAllPaused returns when all the group's volumes are paused at once.
func (p party) awaitAllPaused(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, longestWaitPaused)
	defer cancel()
	return p.pass(ctx, "paused")
}

func (p party) pass(ctx context.Context, phase string) error {
	request := &peerpb.AwaitBarrierRequest{Name: p.barrier.Name + "/" + phase, Parties: uint32(len(p.barrier.Parties))}
	_, err := p.peers.stub(p.barrier.Host).AwaitBarrier(ctx, request)
	return err
}

func (s *server) AwaitBarrier(ctx context.Context, request *peerpb.AwaitBarrierRequest) (*emptypb.Empty, error) {
	passed, leave := s.barriers.arrive(request.GetName(), int(request.GetParties()))
	defer leave()
	select {
	case <-passed:
		return &emptypb.Empty{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// barriers counts the arrivals at the phases that this node hosts.
type barriers struct {
	mu     sync.Mutex
	phases map[string]*phase
}

type phase struct {
	waiting int
	passed  chan struct{}
}

// arrive counts a party as waiting until it leaves. The channel is closed when all are waiting at once.
func (b *barriers) arrive(name string, parties int) (passed <-chan struct{}, leave func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.phases == nil {
		b.phases = map[string]*phase{}
	}
	p := b.phases[name]
	if p == nil {
		p = &phase{passed: make(chan struct{})}
		b.phases[name] = p
	}
	p.waiting++
	if p.waiting == parties {
		close(p.passed)
		delete(b.phases, name)
	}
	return p.passed, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		p.waiting--
		if p.waiting == 0 && b.phases[name] == p {
			delete(b.phases, name)
		}
	}
}
