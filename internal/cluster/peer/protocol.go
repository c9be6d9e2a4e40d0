package peer

import (
	"context"
	"encoding/json"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"

	"github.com/faultcsi/faultcsi/internal/storage"
)

// The peer service shares its port with the CSI controller services. Its
// messages are plain Go values sent as JSON, so there is no generated code.
const serviceName = "faultcsi.v1.Peer"

// Method is one call of the peer service. None of them meets a fault.
type Method[Request, Response any] string

// The calls of the peer service. A move is Park, Fetch, a change of the owner
// record, then Wake and DropParked.
const (
	// HasRoom tells whether the node's disk can take another volume. It is also the sign of life.
	HasRoom Method[Empty, bool] = "HasRoom"
	// Inspect tells what the node holds under the ID of a volume, snapshot or group.
	Inspect Method[string, Holding] = "Inspect"
	// Park takes a detached volume out of service and gives it the next epoch.
	Park Method[storage.Copy, Empty] = "Park"
	// Fetch copies a parked volume from another node, and returns when it is durable.
	Fetch Method[FetchRequest, Empty] = "Fetch"
	// Wake puts a parked copy into service.
	Wake Method[storage.Copy, Empty] = "Wake"
	// DropParked deletes a parked copy.
	DropParked Method[storage.Copy, Empty] = "DropParked"
	// ListParked lists the parked copies.
	ListParked Method[Empty, []Parked] = "ListParked"
	// Detach makes up for a detach that was granted while the node was away.
	Detach Method[storage.Copy, Empty] = "Detach"
	// Discard deletes whatever the node holds under the ID of a volume, snapshot or group.
	Discard Method[string, Empty] = "Discard"
)

// meet is a call between nodes, which returns when all who are to meet have made it.
const meet Method[Meeting, Empty] = "Meet"

// exportStream is a call between nodes, which answers a parked copy's name with its chunks.
const exportStream = "Export"

// Empty is a message with nothing to say.
type Empty struct{}

// Holding is a node's answer to Inspect.
type Holding struct {
	Held bool
	// Epoch and Parked describe the node's newest copy of a volume.
	Epoch  uint64
	Parked bool
	// Name is a parked volume's, and so its PersistentVolume's.
	Name string
	// Sources are the volumes that a snapshot, or the node's share of a group, was taken from.
	Sources []string
}

// FetchRequest names a parked copy and the node that has it.
type FetchRequest struct {
	Copy storage.Copy
	From Node
}

// Parked is a copy that is out of service.
type Parked struct {
	storage.Copy
	Name string
}

// Call makes the call on a node.
func (m Method[Request, Response]) Call(ctx context.Context, client *Client, node Node, request Request) (Response, error) {
	var response Response
	err := client.invoke(ctx, node, fullMethod(string(m)), request, &response, withCodec)
	return response, err
}

// handledBy describes the method to a gRPC server. It leaves the server's
// interceptors out, since those are for CSI calls.
func (m Method[Request, Response]) handledBy(s *Server, handle func(context.Context, Request) (Response, error)) grpc.MethodDesc {
	return grpc.MethodDesc{
		MethodName: string(m),
		Handler: func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			if err := s.checkAddressee(ctx); err != nil {
				return nil, err
			}
			var request Request
			if err := decode(&request); err != nil {
				return nil, err
			}
			response, err := handle(ctx, request)
			return response, statusOf(err)
		},
	}
}

func fullMethod(name string) string {
	return "/" + serviceName + "/" + name
}

// chunk is a piece of a volume's data. The codec sends it as it is, and receives it into a mem.Reader.
type chunk []byte

type codec struct{}

var withCodec = grpc.CallContentSubtype(codec{}.Name())

func init() { encoding.RegisterCodecV2(codec{}) }

func (codec) Name() string { return "faultcsi-peer" }

func (codec) Marshal(message any) (mem.BufferSlice, error) {
	if data, ok := message.(chunk); ok {
		// A copy, because gRPC sends it after SendMsg has returned.
		return mem.BufferSlice{mem.Copy(data, mem.DefaultBufferPool())}, nil
	}
	data, err := json.Marshal(message)
	return mem.BufferSlice{mem.SliceBuffer(data)}, err
}

func (codec) Unmarshal(data mem.BufferSlice, message any) error {
	if into, ok := message.(*mem.Reader); ok {
		into.Reset(data)
		return nil
	}
	return json.Unmarshal(data.Materialize(), message)
}
