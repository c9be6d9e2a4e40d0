package peer

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer/peerpb"
	"github.com/faultcsi/faultcsi/internal/storage"
)

func encodeNode(node discovery.Node) *peerpb.Node {
	return &peerpb.Node{Name: node.Name, Address: node.Address}
}

func decodeNode(node *peerpb.Node) discovery.Node {
	return discovery.Node{Name: node.GetName(), Address: node.GetAddress()}
}

func encodeRef(ref Ref) *peerpb.Ref { return &peerpb.Ref{Kind: string(ref.Kind), Id: ref.ID} }

func decodeRef(message *peerpb.Ref) (Ref, error) {
	ref := Ref{Kind(message.GetKind()), message.GetId()}
	return ref, ref.Check()
}

func encodeCopy(c storage.Copy) *peerpb.Copy {
	return &peerpb.Copy{VolumeId: string(c.ID), Epoch: c.Epoch}
}

func decodeCopy(message *peerpb.Copy) (storage.Copy, error) {
	id, err := parseVolumeID(message.GetVolumeId())
	return storage.Copy{ID: id, Epoch: message.GetEpoch()}, err
}

func decodeEach[Message, Value any](messages []Message, decode func(Message) (Value, error)) ([]Value, error) {
	var values []Value
	for _, message := range messages {
		value, err := decode(message)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func encodeCall(route Route, request proto.Message) (*peerpb.ForwardRequest, error) {
	packed, err := anypb.New(request)
	if err != nil {
		return nil, err
	}
	call := &peerpb.ForwardRequest{Request: packed, MustExist: route.MustExist}
	for _, hop := range route.Hops {
		encoded := &peerpb.Hop{Node: encodeNode(hop.Node)}
		for _, c := range hop.Copies {
			encoded.Copies = append(encoded.Copies, encodeCopy(c))
		}
		call.Hops = append(call.Hops, encoded)
	}
	if barrier := route.Barrier; barrier.Name != "" {
		call.Barrier = &peerpb.Barrier{Host: encodeNode(barrier.Host), Name: barrier.Name, Parties: barrier.Parties}
	}
	return call, nil
}

func decodeCall(call *peerpb.ForwardRequest) (Route, proto.Message, error) {
	request, err := call.GetRequest().UnmarshalNew()
	if err != nil || !isControllerRequest(request) {
		return Route{}, nil, status.Errorf(codes.InvalidArgument, "%q is not a valid request to a CSI controller", call.GetRequest().MessageName())
	}
	if len(call.GetHops()) == 0 {
		return Route{}, nil, status.Error(codes.InvalidArgument, "the call has no route")
	}
	hops, err := decodeEach(call.GetHops(), func(hop *peerpb.Hop) (Hop, error) {
		copies, err := decodeEach(hop.GetCopies(), decodeCopy)
		return Hop{decodeNode(hop.GetNode()), copies}, err
	})
	barrier := call.GetBarrier()
	return Route{
		Hops:      hops,
		Barrier:   Barrier{decodeNode(barrier.GetHost()), barrier.GetName(), barrier.GetParties()},
		MustExist: call.GetMustExist(),
	}, request, err
}

// encodeResult packs the answer to a CSI call, whether that succeeded or failed.
func encodeResult(response proto.Message, failure error) (*peerpb.ForwardResponse, error) {
	if stale, ok := errors.AsType[StaleRouteError](failure); ok {
		return &peerpb.ForwardResponse{Result: &peerpb.ForwardResponse_Stale{Stale: encodeCopy(stale.Copy)}}, nil
	}
	if failure != nil {
		failed := status.Convert(statusOf(failure))
		encoded := &peerpb.Error{Code: uint32(failed.Code()), Message: []byte(failed.Message())}
		return &peerpb.ForwardResponse{Result: &peerpb.ForwardResponse_Error{Error: encoded}}, nil
	}
	packed, err := anypb.New(response)
	return &peerpb.ForwardResponse{Result: &peerpb.ForwardResponse_Response{Response: packed}}, err
}

func decodeResult(result *peerpb.ForwardResponse) (proto.Message, error) {
	if failure := result.GetError(); failure.GetCode() != uint32(codes.OK) {
		return nil, status.Error(codes.Code(failure.GetCode()), string(failure.GetMessage()))
	}
	if result.GetStale() != nil {
		stale, err := decodeCopy(result.GetStale())
		if err != nil {
			return nil, err
		}
		return nil, StaleRouteError{stale}
	}
	return result.GetResponse().UnmarshalNew()
}
