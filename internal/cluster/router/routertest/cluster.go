// Package routertest runs a router and real nodes for a test, with real mutual
// TLS and a fake API server. The TestMain of its users calls
// ServeNodeIfAsked, and then testenv.Main.
package routertest

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"

	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/cluster/peer/peerpb"
	"github.com/faultcsi/faultcsi/internal/cluster/pki"
	"github.com/faultcsi/faultcsi/internal/cluster/router"
	"github.com/faultcsi/faultcsi/internal/listen"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

// Step is a point in the router's work: "before" or "after", then the name of a
// call to a node, or Create or Update for a write of a record.
type Step string

// Cluster is two nodes and an API server.
type Cluster struct {
	Dir          string
	Node1, Node2 *Node
	Keys         *pki.Keys
	API          *API
	// Objects holds the claims and snapshot contents.
	Objects *metadatafake.FakeMetadataClient

	t       testing.TB
	routers atomic.Int32
	hook    atomic.Pointer[func(Step)]
}

// Start starts the nodes. They are killed when the test ends.
func Start(t testing.TB) *Cluster {
	c := &Cluster{t: t, Dir: testenv.Dir(t), Keys: &pki.Keys{}}
	c.API = &API{Clientset: fake.NewSimpleClientset(), step: c.step}
	scheme := metadatafake.NewTestScheme()
	c.must(metav1.AddMetaToScheme(scheme))
	c.Objects = metadatafake.NewSimpleMetadataClient(scheme)
	certPEM, keyPEM, err := pki.GenerateKeys()
	c.must(err)
	c.must(c.Keys.Set(certPEM, keyPEM))
	c.must(os.WriteFile(filepath.Join(c.Dir, corev1.TLSCertKey), certPEM, 0o600))
	c.must(os.WriteFile(filepath.Join(c.Dir, corev1.TLSPrivateKeyKey), keyPEM, 0o600))
	c.Node1, c.Node2 = c.addNode("node1"), c.addNode("node2")
	return c
}

// OnStep has hook called at each step of every router, which waits for it.
func (c *Cluster) OnStep(hook func(Step)) { c.hook.Store(&hook) }

func (c *Cluster) step(step Step) {
	if hook := c.hook.Load(); hook != nil {
		(*hook)(step)
	}
}

// Router is a router inside the test's process, and clients of it.
type Router struct {
	csi.ControllerClient
	csi.GroupControllerClient
	Endpoint string
	// Kill cuts the router off from its callers, the nodes and the API server at once.
	Kill func()
	// StartSweeping starts the sweep, at a fast pace.
	StartSweeping func()
}

// StartRouter starts one more router. It is killed when the test ends.
func (c *Cluster) StartRouter() *Router {
	ctx, cancel := context.WithCancel(context.Background())
	peers := peer.NewClient(c.Keys, grpc.WithUnaryInterceptor(
		func(call context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			name := callName(method, request)
			c.step("before " + name)
			if ctx.Err() != nil {
				return ctx.Err()
			}
			defer c.step("after " + name)
			return invoke(call, method, request, response, conn, options...)
		}))
	r, err := router.New(ctx, router.Config{Kube: c.API, Objects: c.Objects, Peers: peers})
	c.must(err)
	file := filepath.Join(c.Dir, fmt.Sprintf("router%d.sock", c.routers.Add(1)))
	listener, err := listen.Socket(file)
	c.must(err)
	server := r.NewServer()
	go server.Serve(listener) //nolint:errcheck // It ends when stopped.
	conn := c.Dial("unix://" + file)
	kill := func() { cancel(); server.Stop(); peers.Close() }
	c.t.Cleanup(kill)
	return &Router{
		ControllerClient: csi.NewControllerClient(conn), GroupControllerClient: csi.NewGroupControllerClient(conn),
		Endpoint: conn.Target(), Kill: kill, StartSweeping: func() { go r.Sweep(ctx, 20*time.Millisecond) },
	}
}

// callName is the name of a peer call, or of the CSI call that it carries.
func callName(method string, request any) Step {
	if forwarded, ok := request.(*peerpb.ForwardRequest); ok {
		return Step(strings.TrimSuffix(string(forwarded.GetRequest().MessageName().Name()), "Request"))
	}
	return Step(path.Base(method))
}

// Dial connects to a router's or a node's socket until the test ends.
func (c *Cluster) Dial(endpoint string) *grpc.ClientConn {
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	c.must(err)
	c.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// AwaitNothingLeft waits until there is no record, and no node has a volume or a snapshot.
func (c *Cluster) AwaitNothingLeft() {
	c.t.Helper()
	testenv.Eventually(c.t, "the records and the nodes' files to go", func() bool {
		records, err := c.API.CoreV1().ConfigMaps(names.Namespace).List(context.Background(), metav1.ListOptions{})
		return err == nil && len(records.Items)+len(c.Node1.Files())+len(c.Node2.Files()) == 0
	})
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}
