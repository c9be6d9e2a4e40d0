package engine

import "context"

// Sharing is this node's part in a call that other nodes have a part in too.
// Whatever holds the call up on another node must keep no lock here.
type Sharing struct {
	// AwaitTurn, unless nil, runs once the node's rules have let the call go, before it takes any lock.
	AwaitTurn func() error
	// PassesOn means that the call only meets the rules here, and another node does the work.
	PassesOn bool
}

type sharingKey struct{}

// WithSharing tells Handle that a call is shared.
func WithSharing(ctx context.Context, sharing Sharing) context.Context {
	return context.WithValue(ctx, sharingKey{}, sharing)
}

func sharingOf(ctx context.Context) Sharing {
	sharing, _ := ctx.Value(sharingKey{}).(Sharing)
	return sharing
}
