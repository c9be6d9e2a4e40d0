package engine

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/pkg/faults"
)

// VolumeID names a volume.
type VolumeID string

// Storage holds the node's volumes and their locks.
type Storage interface {
	List() []VolumeID
	// Open is called once for each stay of a volume on the node.
	Open(VolumeID) (Volume, error)
	// BeginOperation fails if another call is changing the volume.
	BeginOperation(VolumeID) (end func(), err error)
	// Lock waits for the right to change volumes, which need not exist.
	Lock(context.Context, ...VolumeID) (unlock func(), err error)
}

// Driver does the work of CSI calls.
type Driver interface {
	// CatchUp carries out a request that no caller waits for. No rule strikes it.
	CatchUp(context.Context, proto.Message) error
	// Code returns the gRPC code that a caller gets for an error.
	Code(error) codes.Code
}

// Durability is what stored state must survive.
type Durability int

// The choices of Durability, weakest first.
const (
	// Draft state is stored only if and when its volume is created.
	Draft Durability = iota + 1
	SurvivesKill
	SurvivesPowerLoss
)

// StateStore keeps the engine's JSON about one volume, or about the node.
type StateStore interface {
	// Load returns nothing if nothing is stored.
	Load() ([]byte, error)
	Save([]byte, Durability) error
}

// Volume is one volume. From the first attempt to create it until that succeeds it
// is only a reservation, which can hold rules and their counts.
type Volume interface {
	StateStore
	// Exists turns false for good when the volume is deleted, or moves to another node.
	Exists() bool
	Created() bool
	// Shape is nil while the kind of volume is not known yet.
	Shape() *faults.Shape
	// Facts asks the kernel, but never anything that a fault could hold up.
	Facts() VolumeFacts
	// Roles is what faults can do to the volume.
	Roles() faults.Volume
	// SourceState is the stored state of the volume that this one was copied from,
	// until DropSourceState.
	SourceState() []byte
	DropSourceState() error
	// MarkBare records that a pod was given a path with nothing mounted on it.
	MarkBare(target string) error
	// Discard deletes a reservation.
	Discard() error

	// UseLayer decides whether the next attach gets a disk layer, or the next first
	// target a file layer.
	UseLayer(faults.LayerKind, bool)
	// Layer returns the layer that serves the volume, or nil. One layer is always
	// the same value.
	Layer(faults.LayerKind) Layer
	// CheckMapped is false while kubelet has yet to sync a raw block volume for a new pod.
	// If a rule held that up, no loop device of the machine could be attached or detached.
	CheckMapped() bool
	// LayerCounts gives the counts of the present or the last layer, by LayerRule.Key.
	LayerCounts(faults.LayerKind) map[string]LayerCount
}

// VolumeFacts are how far a volume is set up.
type VolumeFacts struct {
	// StagedAt is empty unless the kernel has the volume staged.
	StagedAt       string
	Targets        []string
	FilesystemSize int64
	FileLayer      LayerState
	DiskLayer      LayerState
	// Stalled says that I/O to the volume could wait for as long as a rule likes.
	Stalled bool
}

func (f VolumeFacts) layer(kind faults.LayerKind) LayerState {
	if kind == faults.OfDisk {
		return f.DiskLayer
	}
	return f.FileLayer
}

// LayerState says whether a volume's pods go through a layer.
type LayerState int

// The states of a layer.
const (
	NoLayer LayerState = iota
	LayerServing
	// LayerLost is a layer that is still mounted, and fails every operation.
	LayerLost
)

// Layer gives rules their chances, in a process of its own.
type Layer interface {
	// SetRules puts rules in force before it returns. A file layer drops the kernel's caches.
	SetRules(context.Context, []LayerRule) error
}

// LayerRule is a rule as it is handed to a Layer.
type LayerRule struct {
	// Key is unique to one life of the rule.
	Key      string
	Rule     faults.Rule
	Progress faults.Progress
	// Blocks are what the path= of a disk rule stands for. A layer needs them only once.
	Blocks faults.Extents
}

// LayerCount is what a Layer has made of a rule.
type LayerCount struct {
	faults.Progress
	// Holding counts the operations that the rule is holding up now.
	Holding int
	// Panicked says that the rule's hook has.
	Panicked bool
}
