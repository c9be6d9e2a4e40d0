package peer

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
)

// CSIServer makes a gRPC server with a node's controller services, whose calls
// pass through outer before the faults and through inner after them.
type CSIServer func(outer, inner grpc.UnaryServerInterceptor, options ...grpc.ServerOption) *grpc.Server

// Server is a node's side of the router's calls.
type Server struct {
	store *storage.Store
	// changed is told of each volume that the server has changed, added or removed.
	changed  func(storage.ID)
	keys     *Keys
	peers    *Client
	meetings meetings
}

// NewServer returns the server for a node's peer port. It admits only callers that have the keys.
func NewServer(newCSIServer CSIServer, store *storage.Store, changed func(storage.ID), keys *Keys) *grpc.Server {
	s := &Server{store: store, changed: changed, keys: keys, peers: NewClient(keys)}
	server := newCSIServer(s.admit, s.dispatch,
		grpc.Creds(keys.Credentials()),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: keepaliveInterval, Timeout: keepaliveTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: keepaliveInterval / 2, PermitWithoutStream: true}),
	)
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: serviceName,
		Methods: []grpc.MethodDesc{
			HasRoom.handledBy(s, s.hasRoom),
			Inspect.handledBy(s, s.inspect),
			Park.handledBy(s, s.locking(s.park)),
			Fetch.handledBy(s, s.fetch),
			Wake.handledBy(s, s.locking(store.Wake)),
			DropParked.handledBy(s, func(_ context.Context, c storage.Copy) (Empty, error) { return Empty{}, store.DropParked(c) }),
			ListParked.handledBy(s, s.listParked),
			Detach.handledBy(s, s.locking(s.detach)),
			Discard.handledBy(s, s.discard),
			meet.handledBy(s, s.meetings.join),
		},
		Streams: []grpc.StreamDesc{{StreamName: exportStream, Handler: s.export, ServerStreams: true}},
	}, nil)
	return server
}

func (s *Server) checkAddressee(ctx context.Context) error {
	if meant := metadata.ValueFromIncomingContext(ctx, nodeKey); !slices.Equal(meant, []string{s.store.Node}) {
		return status.Errorf(codes.Unavailable, "a call for node %v reached node %s", meant, s.store.Node)
	}
	return nil
}

// locking runs a change under the volume's lock. It begins no operation, so it never makes a CSI call see Aborted.
func (s *Server) locking(change func(storage.Copy) error) func(context.Context, storage.Copy) (Empty, error) {
	return func(ctx context.Context, c storage.Copy) (Empty, error) {
		defer s.changed(c.ID)
		unlock, err := s.store.Lock(ctx, c.ID)
		if err != nil {
			return Empty{}, err
		}
		defer unlock()
		if err := ctx.Err(); err != nil {
			return Empty{}, err // The router has left, and may have decided otherwise since.
		}
		return Empty{}, change(c)
	}
}

func (s *Server) hasRoom(context.Context, Empty) (bool, error) {
	room, err := s.store.Room()
	return room > 0, err
}

func (s *Server) inspect(_ context.Context, id string) (Holding, error) {
	snapshots := s.store.Group(storage.GroupID(id))
	if snapshot, err := s.store.Snapshot(storage.SnapshotID(id)); err == nil {
		snapshots = append(snapshots, snapshot)
	}
	if len(snapshots) > 0 {
		holding := Holding{Held: true}
		for _, snapshot := range snapshots {
			holding.Sources = append(holding.Sources, string(snapshot.Source))
		}
		return holding, nil
	}
	newest, parked, err := s.store.Newest(storage.ID(id))
	if errors.Is(err, storage.ErrNotFound) {
		return Holding{}, nil
	}
	holding := Holding{Held: true, Epoch: newest.Epoch, Parked: parked}
	if parked {
		var state storage.State
		state, err = s.store.ParkedState(newest)
		holding.Name = state.Name
	}
	return holding, err
}

func (s *Server) park(c storage.Copy) error {
	// The volume may have been parked here by its last move, and not been called for since.
	if err := s.store.Wake(c); err != nil && !errors.Is(err, storage.ErrWrongEpoch) {
		return err
	}
	return s.store.Park(c)
}

func (s *Server) listParked(context.Context, Empty) ([]Parked, error) {
	copies, err := s.store.Parked()
	var parked []Parked
	for _, c := range copies {
		// A copy that cannot be read has just gone, or is best left untouched.
		if state, err := s.store.ParkedState(c); err == nil {
			parked = append(parked, Parked{c, state.Name})
		}
	}
	return parked, err
}

func (s *Server) detach(c storage.Copy) error {
	v, err := s.store.Get(c.ID)
	switch {
	case errors.Is(err, storage.ErrNotFound):
		return nil
	case err != nil:
		return err
	}
	return v.Detach()
}

// discard tries the ID as each kind. Their prefixes differ, so at most one matches.
func (s *Server) discard(ctx context.Context, id string) (Empty, error) {
	if err := errors.Join(s.store.DeleteGroup(storage.GroupID(id)), s.store.DeleteSnapshot(storage.SnapshotID(id))); err != nil {
		return Empty{}, err
	}
	return s.locking(func(c storage.Copy) error {
		if err := s.detach(c); err != nil {
			return err
		}
		return s.store.Discard(c.ID)
	})(ctx, storage.Copy{ID: storage.ID(id)})
}

func statusOf(err error) error {
	if errors.Is(err, storage.ErrWrongEpoch) {
		return status.Error(codes.Aborted, err.Error())
	}
	return driver.Status(err)
}
