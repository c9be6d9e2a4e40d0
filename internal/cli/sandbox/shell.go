package sandbox

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// Shell runs a script in a pod. It returns what the script wrote to standard
// output and standard error, also when the script fails.
func (s *Sandbox) Shell(ctx context.Context, pod, script string) (string, error) {
	output, err := s.Exec(ctx, pod, "", "sh", "-c", "exec 2>&1\n"+script)
	if err != nil {
		return output, fmt.Errorf("%q in pod %s: %w: %s", script, pod, err, output)
	}
	return output, nil
}

// Exec runs a command in a container, which needs no name if it is the pod's only one. It returns the standard output.
func (s *Sandbox) Exec(ctx context.Context, pod, container string, command ...string) (string, error) {
	request := s.Kube.CoreV1().RESTClient().Post().Namespace(s.Namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: container, Command: command, Stdout: true}, scheme.ParameterCodec)
	executor, err := s.executor(request.URL())
	if err != nil {
		return "", err
	}
	var buffer lockedBuffer
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &buffer})
	return strings.TrimSpace(buffer.String()), err
}

// executor tries WebSocket and then SPDY, as kubectl does: some proxies pass only one of them.
func (s *Sandbox) executor(address *url.URL) (remotecommand.Executor, error) {
	webSocket, err := remotecommand.NewWebSocketExecutor(s.Config, http.MethodGet, address.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(s.Config, http.MethodPost, address)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(webSocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}

// lockedBuffer may be read while a cancelled stream is still writing to it.
type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
