package router

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

const (
	// silence is how long a node may take over a simple question before the router goes on without it.
	silence = 3 * time.Second
	// routeAttempts bounds how often one call follows a volume whose epoch has changed.
	routeAttempts = 3
)

// message is a pointer to the CSI message M.
type message[M any] interface {
	*M
	proto.Message
}

// forward sends the call being served along the route that plan makes, and
// returns the node's answer as it is. It plans again if the route was out of date.
func forward[M any, Response message[M]](ctx context.Context, r *Router, request proto.Message, plan func() (peer.Route, error)) (Response, error) {
	return follow(ctx, r, func() (Response, error) {
		route, err := plan()
		if err != nil {
			return nil, err
		}
		return send[M, Response](ctx, r, request, route)
	})
}

// follow repeats a call that missed a volume because of a move.
func follow[Response any](ctx context.Context, r *Router, call func() (Response, error)) (Response, error) {
	for attempt := 1; ; attempt++ {
		response, err := call()
		volumeID, outdated := peer.IsOutdated(err)
		if !outdated || attempt == routeAttempts {
			return response, err
		}
		err = r.jobs.run(ctx, volumeID, "abandon", func(ctx context.Context) error { return r.abandonMove(ctx, volumeID) })
		if err != nil {
			return response, err
		}
	}
}

// send makes the call being served, once.
func send[M any, Response message[M]](ctx context.Context, r *Router, request proto.Message, route peer.Route) (Response, error) {
	method, _ := grpc.Method(ctx)
	response := Response(new(M))
	err := r.peers.Forward(ctx, route, method, request, response)
	if status.Code(err) == codes.NotFound {
		// A node keeps nothing of a volume that has left, so only the record can tell moved from gone.
		err = cmp.Or(r.checkCurrent(ctx, route), err)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

// checkCurrent fails if one of the route's volumes has moved since it was planned.
func (r *Router) checkCurrent(ctx context.Context, route peer.Route) error {
	for _, hop := range route.Hops {
		for _, named := range hop.Copies {
			rec, err := r.records.get(ctx, volumeKind, string(named.ID))
			switch {
			case isMissing(err):
			case err != nil:
				return err
			case rec.copy() != named:
				return peer.Outdated(named)
			}
		}
	}
	return nil
}

// toOwner plans the route to a volume's owner.
func (r *Router) toOwner(ctx context.Context, volumeID string) func() (peer.Route, error) {
	return func() (peer.Route, error) {
		rec, err := r.locate(ctx, volumeKind, volumeID)
		return r.routeTo(rec), err
	}
}

// toNode plans the route for a call that names no volume.
func (r *Router) toNode(name string) func() (peer.Route, error) {
	return func() (peer.Route, error) { return peer.To(r.directory.Find(name)), nil }
}

func (r *Router) routeTo(rec record) peer.Route {
	return peer.To(r.directory.Find(rec.Node), rec.copy())
}

// ask makes a peer call that a live node answers at once.
func ask[Request, Response any](ctx context.Context, r *Router, method peer.Method[Request, Response], node string, request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	response, err := method.Call(ctx, r.peers, r.directory.Find(node), request)
	if status.Code(err) == codes.DeadlineExceeded {
		err = silent(node)
	}
	return response, err
}

func (r *Router) answers(ctx context.Context, node string) bool {
	_, err := ask(ctx, r, peer.HasRoom, node, peer.Empty{})
	return err == nil
}

// gather asks all the nodes at once. Nodes that fail are left out of the answers, and one failure is returned.
func gather[Answer any](ctx context.Context, nodes []string, question func(ctx context.Context, node string) (Answer, error)) (map[string]Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		answers = map[string]Answer{}
		failure error
	)
	for _, node := range nodes {
		wg.Go(func() {
			answer, err := question(ctx, node)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				answers[node] = answer
			case status.Code(err) == codes.DeadlineExceeded:
				failure = silent(node)
			default:
				failure = err
			}
		})
	}
	wg.Wait()
	return answers, failure
}

func silent(node string) error {
	return status.Errorf(codes.Unavailable, "node %s does not answer", node)
}

// missingError is the router's own NotFound, as opposed to one that a node answered.
type missingError struct {
	kind kind
	id   string
}

func (e missingError) Error() string { return string(e.kind) + " " + e.id + " not found" }

func (e missingError) GRPCStatus() *status.Status { return status.New(codes.NotFound, e.Error()) }

func isMissing(err error) bool {
	return errors.As(err, new(missingError))
}
