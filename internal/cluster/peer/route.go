package peer

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// Hop is a node that a CSI call passes through, with the call's volumes that it owns.
type Hop struct {
	Node   discovery.Node
	Copies []storage.Copy
}

// Route is the way of a CSI call. Each hop in turn applies the rules of its
// volumes, and the last one does the work. Only calls about snapshots need more
// than one hop: a snapshot stays behind when its volume moves.
type Route struct {
	Hops []Hop
	// Barrier is set for a group snapshot.
	Barrier Barrier
	// MustExist keeps a repeated create call from making its volume anew on a node that it has just left.
	MustExist bool
}

// To is the route straight to one node.
func To(node discovery.Node, copies ...storage.Copy) Route {
	return Route{Hops: []Hop{{Node: node, Copies: copies}}}
}

// StaleRouteError means that a route names a copy which its node does not have
// in service, because the volume has moved or is moving. No rule can cause it.
type StaleRouteError struct {
	Copy storage.Copy
}

func (e StaleRouteError) Error() string { return fmt.Sprintf("volume %s is being moved", e.Copy.ID) }

// GRPCStatus makes a sidecar that gets the error try again.
func (e StaleRouteError) GRPCStatus() *status.Status { return status.New(codes.Aborted, e.Error()) }
