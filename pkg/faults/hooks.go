package faults

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"
)

// Scene is what a fault's hooks have to work with.
type Scene struct {
	Rule Rule
	// Volume is nil in a node-wide fault's Damage.
	Volume  Volume
	Host    Host
	Cluster Cluster
	Ledger  Ledger
	// Since is when the rule first fired.
	Since time.Time
	// Luck is in [0, 1), and follows from the rule's seed and count.
	Luck float64
	// Healed is closed when the rule is removed or its time is up.
	Healed <-chan struct{}
	// Pace lasts as long as the rule. It is set only in a FileHooks.
	Pace *Pace
	// Began is when a file operation met the rule.
	Began time.Time
}

// Mark records damage, so that it can be undone after any crash. A rule has at
// most one for each target.
type Mark struct {
	// Target, if set, is the published path that the damage lasts no longer than.
	Target string `json:"target,omitempty"`
	// Offset and Data are bytes of the disk as they were.
	Offset int64  `json:"offset,omitempty"`
	Data   []byte `json:"data,omitempty"`
}

// Ledger is a rule's durable memory.
type Ledger interface {
	// Record stores a mark. Call it before making the damage.
	Record(Mark) error
	// Mark returns what the rule has recorded for a target.
	Mark(target string) (Mark, bool)
	// Owe stores a CSI request, for the driver to carry out on healing.
	Owe(request proto.Message) error
}

// Call is a CSI call that has met a rule.
type Call struct {
	Scene
	RPC     RPC
	Request proto.Message
	// Work passes the call on to the rules that follow, and then the driver.
	// It is nil in a Wait hook.
	Work func(context.Context) (proto.Message, error)
}

// Handler answers a call, with or without doing its work. Work that it skips
// behind an OK is done when the rule heals.
type Handler func(context.Context, *Call) (proto.Message, error)

// CallHooks are how a fault strikes CSI calls. Set one of Wait and Strike.
type CallHooks struct {
	// On lists the calls that are the rule's chances to fire.
	On func(Rule) []RPC
	// When narrows them further. It may be nil.
	When func(*Call) bool

	// Wait runs before the volume's lock is taken. An error fails the call.
	Wait func(context.Context, *Call) error
	// HoldsLock makes Wait run under the lock instead.
	HoldsLock bool
	// Strike runs under the volume's lock, in place of the work.
	Strike Handler

	// Also handles other calls while the rule is in force. They are not counted.
	Also map[RPC]Handler
	// Lasting is for a fault that fails no call: what it leaves stays until the
	// rule heals, even when times= is used up.
	Lasting bool
}

// Need is how far a volume must be set up for a Damage to strike.
type Need int

// What a Damage can need.
const (
	NeedsNothing Need = iota
	NeedsStaged
	NeedsPublished
)

// Damage is how a fault strikes without waiting for a call. Each stretch of time
// in which its need is met is one chance, and the damage is undone at its end.
type Damage struct {
	Needs Need
	// Blocked says why the rule is pending. It is asked again each second, and
	// may be nil.
	Blocked func(Scene) error
	// Apply makes the damage, and must be safe to repeat. A mark is already
	// recorded. It is called again after the time that it returns, unless zero.
	Apply func(context.Context, Scene) (again time.Duration, err error)
	// Instant damage is over as soon as it is made, and goes straight to Undo.
	Instant bool
	// Volatile damage dies with the driver, and is made again when it starts.
	Volatile bool
	// CuredByGrowth ends the rule when the filesystem has grown since it fired.
	CuredByGrowth bool
}

// ErrAwaitingRemount is Undo's answer while only a fresh mount can heal.
var ErrAwaitingRemount = errors.New("heals when the pod is replaced")

// FileHooks are how a fault strikes operations in the file layer.
type FileHooks struct {
	// When reports whether an operation is a chance for the rule to fire.
	When func(Rule, FileRequest) bool
	// Strike adds to what happens to the operation. It may block. It holds no
	// lock, so it must not use the scene's Ledger.
	Strike func(context.Context, Scene, FileRequest, *FileEffect)
}

// on is CallHooks.On for a fault with no rpc= option.
func on(calls ...RPC) func(Rule) []RPC { return func(Rule) []RPC { return calls } }

// sleep waits for a time, or less if the rule heals or the caller leaves. It
// reports whether the whole time passed.
func (s Scene) sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-s.Healed:
	case <-ctx.Done():
	}
	return false
}

// block waits until the rule heals or the caller leaves.
func (s Scene) block(ctx context.Context) {
	select {
	case <-s.Healed:
	case <-ctx.Done():
	}
}

// jittered adds up to jitter to a time.
func (s Scene) jittered(d, jitter time.Duration) time.Duration {
	return d + time.Duration(s.Luck*float64(jitter))
}
