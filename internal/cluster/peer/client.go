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
	"google.golang.org/protobuf/proto"
)

// keepaliveInterval is the shortest that gRPC allows. With keepaliveTimeout it
// tells a frozen node from one that is only hanging a call.
const (
	keepaliveInterval = 10 * time.Second
	keepaliveTimeout  = 4 * time.Second
)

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
func NewClient(keys *Keys, options ...grpc.DialOption) *Client {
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

// Forward sends a CSI call along a route. The answer comes back untouched.
func (c *Client) Forward(ctx context.Context, route Route, method string, request, response proto.Message) error {
	ctx, err := route.attach(ctx)
	if err != nil {
		return err
	}
	return c.invoke(ctx, route.Hops[0].Node, method, request, response)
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

func (c *Client) invoke(ctx context.Context, node Node, method string, request, response any, options ...grpc.CallOption) error {
	conn, err := c.connect(node)
	if err != nil {
		return err
	}
	return conn.Invoke(addressedTo(ctx, node), method, request, response, options...)
}

func addressedTo(ctx context.Context, node Node) context.Context {
	return metadata.AppendToOutgoingContext(ctx, nodeKey, node.Name)
}

func (c *Client) connect(node Node) (*grpc.ClientConn, error) {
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
