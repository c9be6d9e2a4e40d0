package faulttest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// nodeTimeout keeps one silent node from hiding the others' calls.
const nodeTimeout = 10 * time.Second

// Call is one CSI call that the driver received: its RPC, Node, Start, Duration,
// Code and Message, and the Rules that fired in it.
type Call = trace.Call

// Calls returns the recorded CSI calls for a claim or a volume, oldest first. A
// volume's calls can be had after its deletion too. If a node does not answer,
// the other nodes' calls come with the error.
func (c *Client) Calls(ctx context.Context, target Target) ([]Call, error) {
	s, err := c.traced(ctx, target)
	if err != nil {
		return nil, err
	}
	return c.calls(ctx, s)
}

// traced loads a target that has calls.
func (c *Client) traced(ctx context.Context, target Target) (*subject, error) {
	if target.Kind != faults.FromClaim && target.Kind != faults.FromVolume {
		return nil, fmt.Errorf("calls are recorded by volume: name a claim or pv/NAME, not %s", target)
	}
	all, err := c.begin(ctx)
	if err != nil {
		return nil, err
	}
	subjects, err := c.one(target)(ctx)
	if errors.Is(err, ErrNotFound) && target.Kind == faults.FromVolume {
		return &subject{volume: &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: target.Name}}}, nil
	} else if err != nil {
		return nil, err
	}
	return subjects[0], all.checkOurs(subjects[0])
}

// volumeName is known before the volume exists, since the provisioner derives it.
func (s *subject) volumeName() string {
	switch {
	case s.volume != nil:
		return s.volume.Name
	case s.claim.Spec.VolumeName != "":
		return s.claim.Spec.VolumeName
	}
	return names.VolumePrefix + string(s.claim.UID)
}

func (c *Client) calls(ctx context.Context, s *subject) ([]Call, error) {
	query := url.Values{"volume": {s.volumeName()}}
	if s.volume != nil && s.volume.Spec.CSI != nil {
		query.Add("volume", s.volume.Spec.CSI.VolumeHandle)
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

// askNode makes one HTTP request over a forwarded port, with no local listener.
func (c *Client) askNode(ctx context.Context, pod string, query url.Values) ([]Call, error) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	address := c.kube.CoreV1().RESTClient().Post().Namespace(names.Namespace).Resource("pods").Name(pod).SubResource("portforward").URL()
	upgrade, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), nil)
	if err != nil {
		return nil, err
	}
	connection, _, err := spdy.Negotiate(upgrader, &http.Client{Transport: transport}, upgrade, portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = connection.Close() })

	// The protocol wants an error stream before it serves the data stream.
	headers := http.Header{}
	headers.Set(corev1.PortHeader, trace.Port)
	headers.Set(corev1.PortForwardRequestIDHeader, "0")
	headers.Set(corev1.StreamType, corev1.StreamTypeError)
	if _, err := connection.CreateStream(headers); err != nil {
		return nil, err
	}
	headers.Set(corev1.StreamType, corev1.StreamTypeData)
	stream, err := connection.CreateStream(headers)
	if err != nil {
		return nil, err
	}

	request := &http.Request{URL: &url.URL{Host: trace.Address, Path: "/", RawQuery: query.Encode()}, Close: true}
	if err := request.Write(stream); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(stream), request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the driver answered %s", response.Status)
	}
	var calls []Call
	err = json.NewDecoder(response.Body).Decode(&calls)
	return calls, err
}
