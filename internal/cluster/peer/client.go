package peer

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer/peerpb"
	"github.com/faultcsi/faultcsi/internal/cluster/pki"
)

// keepaliveInterval is the shortest that gRPC allows. With keepaliveTimeout it
// tells a frozen node from one that is only hanging a call.
const (
	keepaliveInterval = 10 * time.Second
	keepaliveTimeout  = 4 * time.Second
)

// nodeHeader names the node that a call is meant for, since pod addresses are reused.
const nodeHeader = "faultcsi-node"

// Client calls nodes, over one connection for each.
type Client struct {
	options []grpc.DialOption

	mu          sync.Mutex
	connections map[string]connection
}

type connection struct {
	*grpc.ClientConn
	address string
}

// NewClient returns a client that proves itself with keys.
func NewClient(keys *pki.Keys, options ...grpc.DialOption) *Client {
	return &Client{
		connections: map[string]connection{},
		options: append([]grpc.DialOption{
			grpc.WithTransportCredentials(keys.Credentials()),
			// Pod addresses are never behind the proxy that a cluster's environment may name.
			grpc.WithNoProxy(),
			grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: keepaliveInterval, Timeout: keepaliveTimeout}),
			// A restarted driver must be found at once, not after gRPC's two minutes.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			}),
		}, options...),
	}
}

// Close ends every connection.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.connections {
		_ = conn.Close()
	}
	clear(c.connections)
}

// stub returns the generated client for a node.
func (c *Client) stub(node discovery.Node) peerpb.PeerClient {
	return peerpb.NewPeerClient(nodeConn{c, node})
}

// nodeConn connects to its node when it is first used, and names the node in each call.
type nodeConn struct {
	client *Client
	node   discovery.Node
}

func (n nodeConn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	conn, err := n.client.connect(n.node)
	if err != nil {
		return err
	}
	return n.explain(conn.Invoke(n.address(ctx), method, request, response, options...))
}

func (n nodeConn) NewStream(ctx context.Context, description *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	conn, err := n.client.connect(n.node)
	if err != nil {
		return nil, err
	}
	return conn.NewStream(n.address(ctx), description, method, options...)
}

func (n nodeConn) address(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, nodeHeader, n.node.Name)
}

// explain makes a call that the node does not know worth trying again. A
// sidecar takes Unimplemented as final, but an upgrade soon reaches the node.
func (n nodeConn) explain(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return otherVersion(n.node.Name)
	}
	return err
}

func otherVersion(node string) error {
	return status.Errorf(codes.Unavailable, "the driver on node %s is of another version than its caller, as happens during an upgrade", node)
}

func (c *Client) connect(node discovery.Node) (*grpc.ClientConn, error) {
	if node.Address == "" {
		return nil, status.Errorf(codes.Unavailable, "the driver is not running on node %s", node.Name)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	old, known := c.connections[node.Name]
	if known && old.address == node.Address {
		return old.ClientConn, nil
	}
	conn, err := grpc.NewClient("passthrough:///"+node.Address, c.options...)
	if err != nil {
		return nil, status.Errorf(codes.Unavailable, "connect to node %s: %v", node.Name, err)
	}
	if known {
		_ = old.Close()
	}
	c.connections[node.Name] = connection{conn, node.Address}
	return conn, nil
}
