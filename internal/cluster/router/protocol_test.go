package router_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/cluster/router/routertest"
	"github.com/faultcsi/faultcsi/internal/storage"
)

func (r *rig) peerClient() *peer.Client {
	client := peer.NewClient(r.Keys)
	r.t.Cleanup(client.Close)
	return client
}

func TestNodeRefusesAnIDThatIsAPath(t *testing.T) {
	r := newRig(t)
	ctx, client, node := t.Context(), r.peerClient(), r.Node1.Node
	// A parked copy is the directory parked/ID.EPOCH in the data directory.
	outside, bad := filepath.Join(r.Dir, "outside.1"), storage.Copy{ID: "../../outside", Epoch: 1}
	r.must(os.Mkdir(outside, 0o700))

	_, forwardErr := client.Forward(ctx, peer.To(node, bad), &csi.ListVolumesRequest{})
	errs := []error{
		forwardErr, client.DropParked(ctx, node, bad), client.Park(ctx, node, bad), client.Wake(ctx, node, bad),
		client.Detach(ctx, node, bad), client.Fetch(ctx, node, r.Node2.Node, bad),
	}
	for _, kind := range []peer.Kind{peer.Volume, peer.Snapshot, peer.Group} {
		ref := peer.Ref{Kind: kind, ID: string(bad.ID)}
		_, err := client.Inspect(ctx, node, ref)
		errs = append(errs, err, client.DeleteData(ctx, node, ref))
	}
	_, err := os.Stat(outside)
	r.must(err)
	for _, err := range errs {
		r.wantError(err, codes.InvalidArgument, "is not an ID")
	}
}

func TestPeerPortDoesNotServeTheNodeService(t *testing.T) {
	r := newRig(t)
	request := &csi.NodeUnpublishVolumeRequest{VolumeId: string(storage.IDFor("data")), TargetPath: filepath.Join(r.Dir, "target")}
	_, err := r.peerClient().Forward(t.Context(), peer.To(r.Node1.Node), request)
	r.wantError(err, codes.InvalidArgument, "not a valid request to a CSI controller")
}

// Sidecars take Unimplemented as final, which is what gRPC itself answers to a call that it does not know.
func TestNodeOfAnotherVersionIsUnavailable(t *testing.T) {
	r := newRig(t)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	older := grpc.NewServer(grpc.Creds(r.Keys.Credentials()))
	go older.Serve(listener) //nolint:errcheck // It ends when stopped.
	defer older.Stop()

	client, node := r.peerClient(), discovery.Node{Name: "older", Address: listener.Addr().String()}
	_, err = client.Forward(t.Context(), peer.To(node), &csi.ListVolumesRequest{})
	r.wantError(err, codes.Unavailable, "node older is of another version")
	_, err = client.Inspect(t.Context(), node, peer.VolumeRef(storage.IDFor("data")))
	r.wantError(err, codes.Unavailable, "node older is of another version")
}

// releasedCodec has the name of the encoding that the first release used for its own calls.
type releasedCodec struct{ encoding.CodecV2 }

func (releasedCodec) Name() string { return "faultcsi-peer" }

func TestCallerOfAnotherVersionFindsTheNodeUnavailable(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	conn, err := grpc.NewClient("passthrough:///"+r.Node1.Address, grpc.WithTransportCredentials(r.Keys.Credentials()), grpc.WithNoProxy())
	r.must(err)
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(t.Context(), "faultcsi-node", r.Node1.Name)

	_, err = csi.NewControllerClient(conn).DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: id})
	r.wantError(err, codes.Unavailable, "another version")
	err = conn.Invoke(ctx, "/faultcsi.v1.Peer/HasRoom", &emptypb.Empty{}, &emptypb.Empty{}, grpc.ForceCodecV2(releasedCodec{encoding.GetCodecV2(proto.Name)}))
	r.wantError(err, codes.Unavailable, "another version")

	r.moveTo(id, r.Node2)
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}

func TestPanicInTheRouterFailsOnlyItsCall(t *testing.T) {
	r := newRig(t)
	id := r.create(volumeOn(r.Node1, "data", ""))
	r.OnStep(func(routertest.Step) { panic("a bug") })
	r.wantError(r.delete(id), codes.Internal, "a bug")
	r.OnStep(func(routertest.Step) {})
	r.must(r.delete(id))
	r.AwaitNothingLeft()
}
