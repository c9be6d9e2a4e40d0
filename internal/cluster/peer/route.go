package peer

import (
	"context"
	"encoding/json"
	"fmt"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/storage"
)

const (
	// nodeKey names the node that a call is meant for, since pod addresses are reused.
	nodeKey = "faultcsi-node"
	// routeKey carries the Route of a CSI call.
	routeKey = "faultcsi-route-bin"

	wrongEpochReason = "WRONG_EPOCH"
	volumeDetail     = "volume"
)

// Hop is a node that a CSI call passes through, with the volumes that it owns.
type Hop struct {
	Node   Node
	Copies []storage.Copy `json:",omitempty"`
}

// Route is the way of a CSI call. The call meets the faults of each hop's
// volumes in turn, and the last hop does the work. Only calls about snapshots
// need more than one hop: a snapshot stays behind when its volume moves.
type Route struct {
	Hops []Hop
	// Meeting is set for a group snapshot.
	Meeting Meeting `json:",omitzero"`
	// MustExist keeps a repeated create call from making its volume anew on a node that it has just left.
	MustExist bool `json:",omitempty"`
}

// To is the route straight to one node.
func To(node Node, copies ...storage.Copy) Route {
	return Route{Hops: []Hop{{Node: node, Copies: copies}}}
}

// meetsHere reports whether the first hop takes its share of a group snapshot together with other nodes.
func (r Route) meetsHere() bool { return len(r.Hops) == 1 && len(r.Meeting.Members) > 1 }

func (r Route) attach(ctx context.Context) (context.Context, error) {
	encoded, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	pairs := []string{routeKey, string(encoded)}
	for _, owned := range r.Hops[0].Copies {
		pairs = append(pairs, engine.VolumeHeader, string(owned.ID))
	}
	return metadata.AppendToOutgoingContext(ctx, pairs...), nil
}

func routeOf(ctx context.Context) (Route, error) {
	var route Route
	values := metadata.ValueFromIncomingContext(ctx, routeKey)
	if len(values) != 1 || json.Unmarshal([]byte(values[0]), &route) != nil || len(route.Hops) == 0 {
		return Route{}, status.Error(codes.InvalidArgument, "the call has no valid route")
	}
	return route, nil
}

// Outdated is the error for a call that named the wrong epoch. Its detail sets it apart from any that a rule can inject.
func Outdated(asked storage.Copy) error {
	refusal := status.New(codes.Aborted, fmt.Sprintf("volume %s is being moved", asked.ID))
	detailed, err := refusal.WithDetails(&errdetails.ErrorInfo{Reason: wrongEpochReason, Metadata: map[string]string{volumeDetail: string(asked.ID)}})
	if err != nil {
		return refusal.Err()
	}
	return detailed.Err()
}

// IsOutdated reports whether Outdated made the error, and for which volume.
func IsOutdated(err error) (volumeID string, ok bool) {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetReason() == wrongEpochReason {
			return info.GetMetadata()[volumeDetail], true
		}
	}
	return "", false
}
