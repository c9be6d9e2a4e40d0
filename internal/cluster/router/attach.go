package router

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
)

// ControllerPublishVolume brings the volume to the node, which then attaches it.
func (r *Router) ControllerPublishVolume(ctx context.Context, request *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	id, node := request.GetVolumeId(), request.GetNodeId()
	return forward[csi.ControllerPublishVolumeResponse](ctx, r, request, func() (peer.Route, error) {
		rec, err := r.locate(ctx, volumeKind, id)
		if err != nil || rec.Node == node && !rec.DetachOwed {
			return r.routeTo(rec), err
		}
		if err := r.checkNodeExists(node); err != nil {
			return peer.Route{}, err
		}
		err = r.jobs.run(ctx, id, "bring to "+node, func(ctx context.Context) error { return r.bring(ctx, id, node) })
		if err != nil {
			return peer.Route{}, err
		}
		if rec, err = r.locate(ctx, volumeKind, id); err == nil && rec.Node != node {
			err = errConflict
		}
		return r.routeTo(rec), err
	})
}

// ControllerUnpublishVolume asks the owner. If that is silent and has been
// declared dead, it grants the detach and notes that the node still has to do it.
func (r *Router) ControllerUnpublishVolume(ctx context.Context, request *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	rec, err := r.locate(ctx, volumeKind, request.GetVolumeId())
	switch {
	case isMissing(err):
	case err != nil:
		return nil, err
	case request.GetNodeId() != "" && request.GetNodeId() != rec.Node: // Only the owner can have it attached.
	case r.directory.OutOfService(rec.Node) && !r.answers(ctx, rec.Node):
		rec.DetachOwed = true
		if _, err := r.records.save(ctx, rec); err != nil {
			return nil, err
		}
	default:
		return forward[csi.ControllerUnpublishVolumeResponse](ctx, r, request, r.toOwner(ctx, rec.ID))
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

// ControllerGetNodeInfo asks the node.
func (r *Router) ControllerGetNodeInfo(ctx context.Context, request *csi.ControllerGetNodeInfoRequest) (*csi.ControllerGetNodeInfoResponse, error) {
	if err := r.checkNodeExists(request.GetNodeId()); err != nil {
		return nil, err
	}
	return forward[csi.ControllerGetNodeInfoResponse](ctx, r, request, r.toNode(request.GetNodeId()))
}

func (r *Router) checkNodeExists(node string) error {
	if r.directory.Deleted(node) {
		return status.Errorf(codes.NotFound, "node %s not found", node)
	}
	return nil
}
