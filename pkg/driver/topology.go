package driver

import (
	"context"
	"maps"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/names"
)

// topology says where this node is. The provisioner accepts a class's allowedTopologies
// only in keys that the node reports, so the node's zone and the like are among them.
func (d *Driver) topology(ctx context.Context) (*csi.Topology, error) {
	segments := map[string]string{}
	if d.NodeTopology != nil {
		labels, err := d.NodeTopology(ctx)
		if err != nil {
			return nil, status.Errorf(codes.Unavailable, "read the labels of node %s: %v", d.store.Node, err)
		}
		maps.Copy(segments, labels)
	}
	segments[names.TopologyKey] = d.store.Node
	return &csi.Topology{Segments: segments}, nil
}
