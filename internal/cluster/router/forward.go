package router

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// routeAttempts bounds how often one call follows a volume whose epoch has changed.
const routeAttempts = 3

// planner makes a call's route from the owner records as they are now.
type planner func() (peer.Route, error)

// forward sends a CSI call along the route that plan makes, and returns the
// node's answer as it is. It plans again if the route was stale.
func forward[Response proto.Message](ctx context.Context, r *Router, request proto.Message, plan planner) (Response, error) {
	return followMoves(ctx, r, func() (none Response, _ error) {
		route, err := plan()
		if err != nil {
			return none, err
		}
		return send[Response](ctx, r, request, route)
	})
}

// followMoves repeats a call that missed a volume because of a move.
func followMoves[Response any](ctx context.Context, r *Router, call func() (Response, error)) (Response, error) {
	for attempt := 1; ; attempt++ {
		response, err := call()
		stale, isStale := errors.AsType[peer.StaleRouteError](err)
		if !isStale || attempt == routeAttempts {
			return response, err
		}
		volume := peer.VolumeRef(stale.Copy.ID)
		err = r.jobs.run(ctx, volume, "abandon a move", func(ctx context.Context) error { return r.abandonMove(ctx, volume) })
		if err != nil {
			return response, err
		}
	}
}

// send sends a CSI call along a route, once.
func send[Response proto.Message](ctx context.Context, r *Router, request proto.Message, route peer.Route) (none Response, _ error) {
	answer, err := r.peers.Forward(ctx, route, request)
	if status.Code(err) == codes.NotFound {
		// A node keeps nothing of a volume that has left, so only the record can tell moved from gone.
		err = cmp.Or(r.checkNotStale(ctx, route), err)
	}
	if err != nil {
		return none, err
	}
	response, ok := answer.(Response)
	if !ok {
		return none, status.Errorf(codes.Internal, "a node answered %s with %s", proto.MessageName(request), proto.MessageName(answer))
	}
	return response, nil
}

// checkNotStale fails if one of the route's volumes has moved since it was planned.
func (r *Router) checkNotStale(ctx context.Context, route peer.Route) error {
	for _, hop := range route.Hops {
		for _, named := range hop.Copies {
			rec, err := r.records.get(ctx, peer.VolumeRef(named.ID))
			if isMissing(err) {
				continue
			}
			if err != nil {
				return err
			}
			if rec.copy() != named {
				return peer.StaleRouteError{Copy: named}
			}
		}
	}
	return nil
}

// toOwner plans the route to a volume's owner.
func (r *Router) toOwner(ctx context.Context, volume peer.Ref) planner {
	return func() (peer.Route, error) {
		rec, err := r.locate(ctx, volume)
		return r.routeTo(rec), err
	}
}

func (r *Router) routeTo(volume record) peer.Route {
	return peer.To(r.directory.Find(volume.Node), volume.copy())
}

// These three take an ID from a request as it is. One of the wrong form has no
// record and is never sent to a node, so its caller gets NotFound, as CSI asks.

func volumeIn(request interface{ GetVolumeId() string }) peer.Ref {
	return peer.Ref{Kind: peer.Volume, ID: request.GetVolumeId()}
}

func snapshotIn(request interface{ GetSnapshotId() string }) peer.Ref {
	return peer.Ref{Kind: peer.Snapshot, ID: request.GetSnapshotId()}
}

func groupIn(request interface{ GetGroupSnapshotId() string }) peer.Ref {
	return peer.Ref{Kind: peer.Group, ID: request.GetGroupSnapshotId()}
}
