package peer

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// admit comes before the faults. It lets a CSI call in only if it is for this
// node and names the node's own epoch of each volume.
func (s *Server) admit(ctx context.Context, request any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	if err := s.checkAddressee(ctx); err != nil {
		return nil, err
	}
	route, err := routeOf(ctx)
	if err != nil {
		return nil, err
	}
	for _, named := range route.Hops[0].Copies {
		// The record names this copy, so the move that parked it has been decided.
		if newest, parked, _ := s.store.Newest(named.ID); parked && newest == named {
			if _, err := s.locking(s.store.Wake)(ctx, named); err != nil {
				return nil, statusOf(err)
			}
		}
	}
	if err := s.checkEpochs(route); err != nil {
		return nil, err
	}
	sharing := engine.Sharing{PassesOn: len(route.Hops) > 1}
	if route.meetsHere() {
		sharing.AwaitTurn = func() error { return s.awaitTurn(ctx, route.Meeting) }
	}
	return next(engine.WithSharing(ctx, sharing), request)
}

// checkEpochs passes a volume that the node does not have, which is the driver's to create or to report missing.
func (s *Server) checkEpochs(route Route) error {
	for _, named := range route.Hops[0].Copies {
		newest, parked, err := s.store.Newest(named.ID)
		absent := errors.Is(err, storage.ErrNotFound) || parked && newest.Epoch < named.Epoch
		switch {
		case absent && route.MustExist:
			return Outdated(named)
		case absent:
		case err != nil:
			return statusOf(err)
		case parked || newest != named:
			return Outdated(named)
		}
	}
	return nil
}

// dispatch comes after the faults, and sees to it that the work is done: here or by the next hop.
func (s *Server) dispatch(ctx context.Context, request any, info *grpc.UnaryServerInfo, work grpc.UnaryHandler) (any, error) {
	route, err := routeOf(ctx)
	if err == nil {
		err = s.checkEpochs(route) // Again, since a fault may have held the call for a long time.
	}
	switch {
	case err != nil:
		return nil, err
	case len(route.Hops) > 1:
		response := faults.RPCOf(request.(proto.Message)).NewResponse()
		return response, s.peers.Forward(ctx, Route{Hops: route.Hops[1:]}, info.FullMethod, request.(proto.Message), response)
	case route.meetsHere():
		if err := s.awaitAllLocked(ctx, route.Meeting); err != nil {
			return nil, err
		}
		return work(driver.WithBarrier(ctx, func() error { return s.awaitAllPaused(ctx, route.Meeting) }), request)
	}
	return work(ctx, request)
}
