package router

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/cluster/discovery"
	"github.com/faultcsi/faultcsi/internal/cluster/peer"
	"github.com/faultcsi/faultcsi/internal/storage"
)

// answerTimeout is how long a node may take over a simple question before the router goes on without it.
const answerTimeout = 3 * time.Second

// question is a call that a live node answers at once.
type question[Answer any] func(context.Context, discovery.Node) (Answer, error)

// ask puts a question to one node.
func ask[Answer any](ctx context.Context, r *Router, node string, q question[Answer]) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	answer, err := q(ctx, r.directory.Find(node))
	if status.Code(err) == codes.DeadlineExceeded {
		err = silent(node)
	}
	return answer, err
}

// askAll asks the nodes at once. Nodes that fail are left out of the answers, and one failure is returned.
func askAll[Answer any](ctx context.Context, r *Router, nodes []string, q question[Answer]) (map[string]Answer, error) {
	var (
		wg      sync.WaitGroup
		mu      sync.Mutex
		answers = map[string]Answer{}
		failure error
	)
	for _, node := range nodes {
		wg.Go(func() {
			answer, err := ask(ctx, r, node, q)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				failure = err
			} else {
				answers[node] = answer
			}
		})
	}
	wg.Wait()
	return answers, failure
}

// tell is ask for a quick change to a copy, which has no answer.
func (r *Router) tell(ctx context.Context, node string, change func(context.Context, discovery.Node, storage.Copy) error, c storage.Copy) error {
	_, err := ask(ctx, r, node, func(ctx context.Context, node discovery.Node) (struct{}, error) {
		return struct{}{}, change(ctx, node, c)
	})
	return err
}

// inspect is the question of what a node has under a name.
func (r *Router) inspect(ref peer.Ref) question[peer.Inspection] {
	return func(ctx context.Context, node discovery.Node) (peer.Inspection, error) {
		return r.peers.Inspect(ctx, node, ref)
	}
}

func (r *Router) answers(ctx context.Context, node string) bool {
	_, err := ask(ctx, r, node, r.peers.HasRoom)
	return err == nil
}

func silent(node string) error {
	return status.Errorf(codes.Unavailable, "node %s does not answer", node)
}
