package router

import (
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/pkg/driver"
)

// ListVolumes lists by the records, so a silent node's volumes are there, with their ID alone.
func (r *Router) ListVolumes(ctx context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	page, next, err := r.page(ctx, peer.Volume, "", request)
	if err != nil {
		return nil, err
	}
	answers, _ := askHolders[*csi.ListVolumesResponse](ctx, r, page, &csi.ListVolumesRequest{})
	response := &csi.ListVolumesResponse{NextToken: next}
	for _, rec := range page {
		entry := find(answers[rec.Node].GetEntries(), func(e *csi.ListVolumesResponse_Entry) bool { return e.GetVolume().GetVolumeId() == rec.ID })
		if entry == nil {
			entry = &csi.ListVolumesResponse_Entry{Volume: &csi.Volume{VolumeId: rec.ID}}
		}
		response.Entries = append(response.Entries, entry)
	}
	return response, nil
}

// ControllerListVolumeHealth reports a silent node's volumes as inaccessible.
func (r *Router) ControllerListVolumeHealth(ctx context.Context, request *csi.ControllerListVolumeHealthRequest) (*csi.ControllerListVolumeHealthResponse, error) {
	page, next, err := r.page(ctx, peer.Volume, "", request)
	if err != nil {
		return nil, err
	}
	answers, _ := askHolders[*csi.ControllerListVolumeHealthResponse](ctx, r, page, &csi.ControllerListVolumeHealthRequest{})
	response := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, rec := range page {
		health := find(answers[rec.Node].GetEntries(), func(h *csi.VolumeHealth) bool { return h.GetVolumeId() == rec.ID })
		if answers[rec.Node] == nil {
			health = &csi.VolumeHealth{VolumeId: rec.ID, HealthStatuses: []*csi.VolumeHealth_VolumeHealthEntry{{
				Status:  csi.VolumeHealthErrorType_INACCESSIBLE,
				Reason:  "NodeUnreachable",
				Message: status.Convert(silent(rec.Node)).Message(),
			}}}
		}
		if health != nil {
			response.Entries = append(response.Entries, health)
		}
	}
	return response, nil
}

// ListSnapshots fails if a holder is silent, since leaving a snapshot out would report it missing.
func (r *Router) ListSnapshots(ctx context.Context, request *csi.ListSnapshotsRequest) (*csi.ListSnapshotsResponse, error) {
	if request.GetSnapshotId() != "" {
		response, err := forward[*csi.ListSnapshotsResponse](ctx, r, request, r.toHolder(ctx, snapshotIn(request)))
		if isMissing(err) {
			return &csi.ListSnapshotsResponse{}, nil
		}
		return response, err
	}
	page, next, err := r.page(ctx, peer.Snapshot, storage.ID(request.GetSourceVolumeId()), request)
	if err != nil {
		return nil, err
	}
	answers, err := askHolders[*csi.ListSnapshotsResponse](ctx, r, page, &csi.ListSnapshotsRequest{SourceVolumeId: request.GetSourceVolumeId()})
	if err != nil {
		return nil, err
	}
	response := &csi.ListSnapshotsResponse{NextToken: next}
	for _, rec := range page {
		entry := find(answers[rec.Node].GetEntries(), func(e *csi.ListSnapshotsResponse_Entry) bool { return e.GetSnapshot().GetSnapshotId() == rec.ID })
		if entry != nil {
			response.Entries = append(response.Entries, entry)
		}
	}
	return response, nil
}

// GetCapacity adds up the nodes that answer, of those in the topology.
func (r *Router) GetCapacity(ctx context.Context, request *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	answers, err := sendToAll[*csi.GetCapacityResponse](ctx, r, r.nodesIn(request.GetAccessibleTopology()), request)
	if len(answers) == 0 && err != nil {
		return nil, err
	}
	total := &csi.GetCapacityResponse{}
	for _, answer := range answers {
		total.AvailableCapacity += answer.GetAvailableCapacity()
		total.MinimumVolumeSize = answer.GetMinimumVolumeSize()
		if answer.GetMaximumVolumeSize().GetValue() >= total.GetMaximumVolumeSize().GetValue() {
			total.MaximumVolumeSize = answer.GetMaximumVolumeSize()
		}
	}
	return total, nil
}

// page returns one page of the ready records of a kind, or of those with the given source.
func (r *Router) page(ctx context.Context, kind peer.Kind, source storage.ID, request driver.PageRequest) (page []record, next string, err error) {
	all, err := r.records.list(ctx, labels.Set{names.RecordLabel: string(kind)})
	if err != nil {
		return nil, "", err
	}
	all = slices.DeleteFunc(all, func(rec record) bool { return rec.Phase != ready || source != "" && rec.Source != source })
	return driver.Page(request, all, func(rec record) string { return rec.ID })
}

// askHolders sends a CSI call that names no volume to each node that holds something on the page.
func askHolders[Response proto.Message](ctx context.Context, r *Router, page []record, request proto.Message) (map[string]Response, error) {
	nodes := sets.New[string]()
	for _, rec := range page {
		nodes.Insert(rec.Node)
	}
	return sendToAll[Response](ctx, r, nodes.UnsortedList(), request)
}

func sendToAll[Response proto.Message](ctx context.Context, r *Router, nodes []string, request proto.Message) (map[string]Response, error) {
	return askAll(ctx, r, nodes, func(ctx context.Context, node discovery.Node) (Response, error) {
		return send[Response](ctx, r, request, peer.To(node))
	})
}

func find[E any](entries []*E, matches func(*E) bool) *E {
	if i := slices.IndexFunc(entries, matches); i >= 0 {
		return entries[i]
	}
	return nil
}
