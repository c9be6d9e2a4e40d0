package faulttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/faultcsi/faultcsi/internal/cluster/podhttp"
	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Call is one CSI call that the driver received: its RPC, Node, Start, Duration,
// Code and Message, and the Rules that fired in it.
type Call = trace.Call

// Calls returns the recorded CSI calls for a claim or a volume, oldest first. A
// volume's calls can be had after its deletion too. If a node does not answer,
// the other nodes' calls come with the error.
func (c *Client) Calls(ctx context.Context, target Target) ([]Call, error) {
	ch, err := c.traced(ctx, target)
	if err != nil {
		return nil, err
	}
	return c.calls(ctx, ch)
}

// traced loads a target that has calls.
func (c *Client) traced(ctx context.Context, target Target) (*chain, error) {
	if target.Kind != faults.FromClaim && target.Kind != faults.FromVolume {
		return nil, fmt.Errorf("calls are recorded by volume: name a claim or pv/NAME, not %s", target)
	}
	r, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	chains, err := target.load(ctx, r)
	if errors.Is(err, ErrNotFound) && target.Kind == faults.FromVolume {
		return &chain{volume: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: target.Name}}}, nil
	} else if err != nil {
		return nil, err
	}
	return chains[0], chains[0].checkOurs()
}

// volumeName is known before the volume exists, since the provisioner derives it.
func (ch *chain) volumeName() string {
	switch {
	case ch.volume != nil:
		return ch.volume.Name
	case ch.claim.Spec.VolumeName != "":
		return ch.claim.Spec.VolumeName
	}
	return names.VolumePrefix + string(ch.claim.UID)
}

func (c *Client) calls(ctx context.Context, ch *chain) ([]Call, error) {
	query := url.Values{"volume": {ch.volumeName()}}
	if ch.volume != nil && ch.volume.Spec.CSI != nil {
		query.Add("volume", ch.volume.Spec.CSI.VolumeHandle)
	}
	pods, err := c.kube.CoreV1().Pods(names.Namespace).List(ctx, metav1.ListOptions{LabelSelector: names.NodePodSelector})
	if err != nil {
		return nil, advise(err)
	}
	if len(pods.Items) == 0 {
		return nil, fmt.Errorf(`the driver runs on no node: see why with "kubectl describe daemonset -n %s"`, names.Namespace)
	}
	records, errs := make([][]Call, len(pods.Items)), make([]error, len(pods.Items))
	var asking sync.WaitGroup
	for i, pod := range pods.Items {
		asking.Go(func() {
			if records[i], errs[i] = c.askNode(ctx, pod.Name, query); errs[i] != nil {
				errs[i] = fmt.Errorf("the calls on node %s are missing: %w", pod.Spec.NodeName, advise(errs[i]))
			}
		})
	}
	asking.Wait()
	return trace.Merge(slices.Concat(records...)), errors.Join(errs...)
}

func (c *Client) askNode(ctx context.Context, pod string, query url.Values) ([]Call, error) {
	body, err := podhttp.Get(ctx, c.config, pod, trace.Port, "/?"+query.Encode())
	if err != nil {
		return nil, err
	}
	var calls []Call
	err = json.Unmarshal(body, &calls)
	return calls, err
}
