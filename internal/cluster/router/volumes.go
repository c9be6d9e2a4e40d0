package router

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/storage"
)

var errNoNodes = status.Error(codes.Unavailable, "the driver is not running on any node")

// CreateVolume records the owner before the first attempt, so that every retry reaches the same node and its counts.
func (r *Router) CreateVolume(ctx context.Context, request *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	allowed, err := r.allowedTopologies(ctx, request)
	if err != nil {
		return nil, err
	}
	var rec record
	response, err := forward[*csi.CreateVolumeResponse](ctx, r, request, func() (route peer.Route, err error) {
		refused := rec
		rec, route, err = r.placeVolume(ctx, request)
		// If the record is the one that was just refused, the volume has not moved: its node has lost it.
		route.MustExist = rec.Phase == ready && rec.version != refused.version
		return route, err
	})
	if status.Code(err) == codes.ResourceExhausted {
		r.leaveFullNode(ctx, rec)
	}
	if err != nil {
		return nil, err
	}
	// A topology that the node answered with is a fault's, and stands.
	if len(allowed) > 0 && len(response.GetVolume().GetAccessibleTopology()) == 0 {
		response.Volume.AccessibleTopology = r.zoneOf(rec.Node, request.GetAccessibilityRequirements(), allowed)
	}
	return response, r.confirm(ctx, rec)
}

// placeVolume returns the volume's record, and the route to the node that is to create it.
func (r *Router) placeVolume(ctx context.Context, request *csi.CreateVolumeRequest) (record, peer.Route, error) {
	rec, err := r.beginCreate(ctx, peer.VolumeRef(storage.IDFor(request.GetName())), claimOf(request))
	if err != nil || rec.Phase == ready {
		return rec, r.routeTo(rec), err
	}
	source, err := r.locateSource(ctx, request.GetVolumeContentSource())
	if isMissing(err) && rec.isStored() {
		return rec, r.routeTo(rec), nil // An earlier attempt may have finished before the source went.
	}
	if err != nil {
		return rec, peer.Route{}, err
	}
	node, err := r.nodeFor(ctx, rec, source, request.GetAccessibilityRequirements())
	if err != nil {
		return rec, peer.Route{}, err
	}
	rec, err = r.placeOn(ctx, rec, node)
	if source.Kind == peer.Volume && source.Node == rec.Node {
		return rec, peer.To(r.directory.Find(rec.Node), rec.copy(), source.copy()), err
	}
	return rec, r.routeTo(rec), err
}

// nodeFor puts a clone or a restore beside its source, from where the attach moves
// it. Any other volume stays where it was first tried, or goes where the scheduler chose.
func (r *Router) nodeFor(ctx context.Context, volume, source record, allowed *csi.TopologyRequirement) (string, error) {
	if source.Node != "" {
		return source.Node, nil
	}
	if volume.Node != "" && !r.directory.Deleted(volume.Node) {
		return volume.Node, nil
	}
	return r.chooseNode(ctx, allowed)
}

// locateSource returns the zero record for a volume that starts empty.
func (r *Router) locateSource(ctx context.Context, source *csi.VolumeContentSource) (record, error) {
	switch {
	case source.GetSnapshot() != nil:
		return r.locate(ctx, snapshotIn(source.GetSnapshot()))
	case source.GetVolume() != nil:
		return r.locate(ctx, volumeIn(source.GetVolume()))
	}
	return record{}, nil
}

// chooseNode takes the first allowed node that has room. Failing that it takes a full one, whose refusal says why.
func (r *Router) chooseNode(ctx context.Context, allowed *csi.TopologyRequirement) (string, error) {
	wanted := places(allowed)
	if len(wanted) == 0 {
		wanted = []*csi.Topology{nil}
	}
	var candidates []string
	for _, place := range wanted {
		nodes := slices.DeleteFunc(r.nodesIn(place), func(node string) bool { return slices.Contains(candidates, node) })
		rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		candidates = append(candidates, nodes...)
	}
	if len(candidates) == 0 && len(r.directory.Names()) > 0 {
		return "", status.Errorf(codes.ResourceExhausted, "no node with the driver has the labels that the class allows, such as %s",
			labels.Set(wanted[0].GetSegments()))
	}
	full, failure := "", errNoNodes
	for _, node := range candidates {
		hasRoom, err := ask(ctx, r, node, r.peers.HasRoom)
		switch {
		case err != nil:
			failure = err
		case hasRoom:
			return node, nil
		case full == "":
			full = node
		}
	}
	if full == "" {
		return "", failure
	}
	return full, nil
}

// leaveFullNode frees a pending volume from a node whose disk is really full,
// so that the next attempt can go elsewhere. If that fails, the next attempt ends here again.
func (r *Router) leaveFullNode(ctx context.Context, rec record) {
	if rec.Phase != pending {
		return
	}
	if hasRoom, err := ask(ctx, r, rec.Node, r.peers.HasRoom); err == nil && !hasRoom {
		_ = r.jobs.run(ctx, rec.ref(), "delete", func(ctx context.Context) error { return r.deleteUnwanted(ctx, rec) })
	}
}

// DeleteVolume deletes the volume on its owner, then the record.
func (r *Router) DeleteVolume(ctx context.Context, request *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	return &csi.DeleteVolumeResponse{}, r.serveDelete(ctx, volumeIn(request), func(rec record, _ string) error {
		if rec.DetachDeferred {
			// If this fails, the node's refusal to delete says why.
			_ = r.jobs.run(ctx, rec.ref(), "finish a detach", func(ctx context.Context) error { return r.sweepRecord(ctx, rec.ref()) })
		}
		_, err := forward[*csi.DeleteVolumeResponse](ctx, r, request, r.toOwner(ctx, rec.ref()))
		return err
	})
}

// ValidateVolumeCapabilities asks the volume's owner.
func (r *Router) ValidateVolumeCapabilities(ctx context.Context, request *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	return forward[*csi.ValidateVolumeCapabilitiesResponse](ctx, r, request, r.toOwner(ctx, volumeIn(request)))
}

// ControllerExpandVolume asks the volume's owner.
func (r *Router) ControllerExpandVolume(ctx context.Context, request *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	return forward[*csi.ControllerExpandVolumeResponse](ctx, r, request, r.toOwner(ctx, volumeIn(request)))
}

// ControllerModifyVolume asks the volume's owner.
func (r *Router) ControllerModifyVolume(ctx context.Context, request *csi.ControllerModifyVolumeRequest) (*csi.ControllerModifyVolumeResponse, error) {
	return forward[*csi.ControllerModifyVolumeResponse](ctx, r, request, r.toOwner(ctx, volumeIn(request)))
}

// ControllerGetVolume asks the volume's owner.
func (r *Router) ControllerGetVolume(ctx context.Context, request *csi.ControllerGetVolumeRequest) (*csi.ControllerGetVolumeResponse, error) {
	return forward[*csi.ControllerGetVolumeResponse](ctx, r, request, r.toOwner(ctx, volumeIn(request)))
}

// ControllerGetVolumeHealth asks the volume's owner.
func (r *Router) ControllerGetVolumeHealth(ctx context.Context, request *csi.ControllerGetVolumeHealthRequest) (*csi.ControllerGetVolumeHealthResponse, error) {
	return forward[*csi.ControllerGetVolumeHealthResponse](ctx, r, request, r.toOwner(ctx, volumeIn(request)))
}
