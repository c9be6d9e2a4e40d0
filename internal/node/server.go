package node

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-lib-utils/protosanitizer"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/trace"
	"github.com/faultcsi/faultcsi/pkg/driver"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// NewServer returns a server with the identity and controller services. A call
// passes through outer, the log and metrics, the faults, inner, and the driver.
// Either interceptor may be nil.
func (n *Node) NewServer(outer, inner grpc.UnaryServerInterceptor, options ...grpc.ServerOption) *grpc.Server {
	chain := slices.DeleteFunc([]grpc.UnaryServerInterceptor{outer, n.intercept, inner},
		func(i grpc.UnaryServerInterceptor) bool { return i == nil })
	server := grpc.NewServer(append(options, grpc.ChainUnaryInterceptor(chain...))...)
	csi.RegisterIdentityServer(server, n.driver)
	csi.RegisterControllerServer(server, n.driver)
	csi.RegisterGroupControllerServer(server, n.driver)
	return server
}

var callCount atomic.Uint64

func (n *Node) intercept(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	request, ok := req.(proto.Message)
	if !ok || proto.MessageName(request).Parent() != "csi.v1" {
		return handler(ctx, req)
	}
	return n.Handle(ctx, driver.Call{Request: request, Work: func(ctx context.Context) (proto.Message, error) {
		response, err := handler(ctx, req)
		message, _ := response.(proto.Message)
		return message, err
	}})
}

// Handle takes a CSI call through validation, the log and the faults, to its work.
func (n *Node) Handle(ctx context.Context, call driver.Call) (proto.Message, error) {
	request := call.Request
	if call.Forwarded || call.BeforeLock != nil {
		sharing := engine.Sharing{PassesOn: call.Forwarded}
		if call.BeforeLock != nil {
			sharing.AwaitTurn = func() error { return call.BeforeLock(ctx) }
		}
		ctx = engine.WithSharing(ctx, sharing)
	}
	if len(call.Volumes) > 0 {
		md := metadata.MD{}
		for _, id := range call.Volumes {
			md.Append(engine.VolumeHeader, string(id))
		}
		ctx = metadata.NewIncomingContext(ctx, md)
	}
	err := driver.Check(request)
	calls := n.describe(ctx, request)
	n.record(calls)

	start := time.Now()
	var response proto.Message
	var fired []string
	if err == nil {
		response, fired, err = n.Engine.Handle(ctx, request, call.Work)
	}
	err = driver.Status(err)

	took, result := time.Since(start), status.Convert(err)
	n.metrics.RecordMetrics(faults.RPCOf(request).Method(), err, took)
	for i := range calls {
		c := &calls[i]
		c.Finished, c.Duration, c.Code, c.Message, c.Rules = true, took, result.Code(), result.Message(), fired
		logCall(ctx, *c, request)
	}
	n.record(calls)
	return response, err
}

// describe returns a record of the call for each of its volumes.
func (n *Node) describe(ctx context.Context, request proto.Message) []trace.Call {
	call := trace.Call{Start: time.Now(), Node: n.config.Node, RPC: faults.RPCOf(request)}
	switch r := request.(type) {
	case interface{ GetTargetPath() string }:
		call.Path = r.GetTargetPath()
	case interface{ GetVolumePath() string }:
		call.Path = r.GetVolumePath()
	case interface{ GetStagingTargetPath() string }:
		call.Path = r.GetStagingTargetPath()
	}
	var calls []trace.Call
	for _, id := range n.Engine.VolumesOf(ctx, request) {
		call.Volume, call.VolumeName, call.Seq = string(id), n.Engine.NameOf(id, request), callCount.Add(1)
		calls = append(calls, call)
	}
	return calls
}

func (n *Node) record(calls []trace.Call) {
	for _, call := range calls {
		if n.history != nil {
			n.history.Append(call)
		}
	}
}

func logCall(ctx context.Context, call trace.Call, request proto.Message) {
	level := slog.LevelInfo
	attributes := []slog.Attr{
		slog.String("rpc", string(call.RPC)), slog.String("volume", call.Volume), slog.String("name", call.VolumeName),
		slog.String("code", call.Code.String()), slog.Duration("took", call.Duration),
	}
	switch {
	case len(call.Rules) > 0:
		attributes = append(attributes, slog.Any("fired", call.Rules), slog.String("error", call.Message))
	case !call.Succeeded():
		level = slog.LevelWarn
		attributes = append(attributes, slog.String("error", call.Message), slog.String("request", protosanitizer.StripSecrets(request).String()))
	case !call.RPC.Changes():
		level = slog.LevelDebug // Kubelet polls these for ever.
	}
	slog.LogAttrs(ctx, level, "call", attributes...)
}

// perform calls the driver's handler for a request, past the faults.
func (n *Node) perform(ctx context.Context, request proto.Message) error {
	for _, method := range slices.Concat(csi.Controller_ServiceDesc.Methods, csi.Node_ServiceDesc.Methods) {
		if method.MethodName == string(faults.RPCOf(request)) {
			_, err := method.Handler(n.driver, ctx, func(into any) error {
				proto.Merge(into.(proto.Message), request)
				return nil
			}, nil)
			slog.Info("catching up", "rpc", method.MethodName, "volumes", n.Engine.VolumesOf(ctx, request), "error", err)
			return err
		}
	}
	return fmt.Errorf("%s is not a request of the controller or node service", proto.MessageName(request))
}
