package faults

import "context"

// FileHooks are how a fault strikes operations in the file layer. On and Strike
// run in the layer's process, and can reach nothing but the operation.
type FileHooks struct {
	// On returns the operations that are the rule's chances to fire, on a file that
	// its path= matches.
	On func(Rule) FileChances
	// Holds is set if Strike blocks. Such a rule rests while the driver is gone, as
	// does one with a Finish.
	Holds bool
	// Strike says what happens to the operation. Its context ends when the
	// caller is being killed.
	Strike func(context.Context, LayerFiring, FileRequest, *FileEffect)
	// Finish is the part of a strike that only the driver can do. After a Strike
	// that sets Tear it runs there, with an UndoRecord stored, before the operation returns.
	Finish func(context.Context, Env) error
}
