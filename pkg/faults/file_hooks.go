package faults

import (
	"context"
	"time"
)

// FileHooks are how a fault strikes operations in the file layer. When and Strike
// run in the layer's process, and can reach nothing but the operation.
type FileHooks struct {
	// When reports whether an operation is a chance for the rule to fire.
	When func(Rule, FileRequest) bool
	// On returns the operations that are the rule's chances to fire, on a file that
	// its path= matches.
	On func(Rule) FileChances
	// Holds is set if Strike blocks. Such a rule rests while the driver is gone, as
	// does one with a Finish.
	Holds bool
	// Strike adds to what happens to the operation. It may block.
	Strike func(context.Context, FileFiring, FileRequest, *FileEffect)
	// Finish is the part of a strike that only the driver can do. It runs there,
	// with an UndoRecord stored, before the operation returns. It may be nil.
	Finish func(context.Context, Env) error
}

// FileFiring is a Firing in the file layer.
type FileFiring struct {
	Firing
	// Pace lasts as long as the rule.
	Pace *Pace
	// Began is when the operation met the rule.
	Began time.Time
}
