package peer

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/faultcsi/faultcsi/internal/storage"
)

const (
	// chunkSize keeps each message well within gRPC's limit.
	chunkSize = 1 << 20
	// window lets the source send on while the destination writes to its disk.
	window = 8 * chunkSize
)

// fetch pulls a parked copy straight from the node that has it.
func (s *Server) fetch(ctx context.Context, request FetchRequest) (Empty, error) {
	// A connection of its own keeps the bulk data from delaying other calls.
	client := NewClient(s.keys, grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window))
	defer client.Close()
	conn, err := client.connect(request.From)
	if err != nil {
		return Empty{}, err
	}
	stream, err := conn.NewStream(addressedTo(ctx, request.From), &grpc.StreamDesc{ServerStreams: true}, fullMethod(exportStream), withCodec)
	if err != nil {
		return Empty{}, err
	}
	_ = stream.SendMsg(request.Copy) // The cause of a failed send comes with the first receive.
	return Empty{}, s.store.Import(request.Copy, &chunkReader{stream: stream})
}

func (s *Server) export(_ any, stream grpc.ServerStream) error {
	var wanted storage.Copy
	if err := stream.RecvMsg(&wanted); err != nil {
		return err
	}
	if err := s.checkAddressee(stream.Context()); err != nil {
		return err
	}
	return statusOf(s.store.Export(wanted, chunkWriter{stream}))
}

type chunkWriter struct {
	stream grpc.ServerStream
}

func (w chunkWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, chunkSize) {
		if err := w.stream.SendMsg(chunk(piece)); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

type chunkReader struct {
	stream grpc.ClientStream
	unread mem.Reader
}

func (r *chunkReader) Read(into []byte) (int, error) {
	if r.unread.Remaining() == 0 {
		if err := r.stream.RecvMsg(&r.unread); err != nil {
			return 0, err
		}
	}
	return r.unread.Read(into)
}
