package driver

import (
	"context"
	"errors"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/faultcsi/faultcsi/internal/storage"
)

var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{storage.ErrUnreadable, codes.DataLoss},
	{storage.ErrNotFound, codes.NotFound},
	{storage.ErrConflict, codes.AlreadyExists},
	{storage.ErrInvalid, codes.InvalidArgument},
	{storage.ErrOutOfRange, codes.OutOfRange},
	{storage.ErrExhausted, codes.ResourceExhausted},
	{storage.ErrWrongState, codes.FailedPrecondition},
	{storage.ErrLocked, codes.Aborted},
	{storage.ErrStalled, codes.Unavailable},
	{syscall.ENOSPC, codes.ResourceExhausted},
	{syscall.EDQUOT, codes.ResourceExhausted},
	{syscall.EFBIG, codes.OutOfRange},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
	{context.Canceled, codes.Canceled},
}

// Status gives an error its gRPC code, unless it has one.
func Status(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	for _, entry := range errorCodes {
		if errors.Is(err, entry.kind) {
			return status.Error(entry.code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}
