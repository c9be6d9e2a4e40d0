package storage

import (
	"errors"

	"github.com/faultcsi/faultcsi/internal/storage/mountpoint"
)

// Layer is a filesystem that the driver serves over a volume's own.
type Layer interface {
	// Stale reports whether its connection to the kernel has ended.
	Stale() bool
	Abort() error
	// Close unmounts it and lets go of the filesystem below.
	Close() error
}

// LayerMounter mounts a Layer over the directory backing.
type LayerMounter func(backing, mountPoint string) (Layer, error)

// UseLayer sets the layer for the next Publish that finds no other target, or
// none if mount is nil. Targets that exist together all see the same mount.
func (v *Volume) UseLayer(mount LayerMounter) { v.mountLayer = mount }

// Layer returns the layer that this process serves, or nil.
func (v *Volume) Layer() Layer {
	if layer := v.layer.Load(); layer != nil {
		return *layer
	}
	return nil
}

// AbortLayer breaks the layer's connection to the kernel.
func (v *Volume) AbortLayer() error {
	if layer := v.Layer(); layer != nil {
		return layer.Abort()
	}
	return nil
}

func (v *Volume) startLayerInProcess() error {
	path := v.mountPath(layerMount)
	if err := mountpoint.Make(path, false); err != nil {
		return err
	}
	layer, err := v.mountLayer(v.State().Staging, path)
	if err != nil {
		return errors.Join(err, mountpoint.Remove(path))
	}
	v.layer.Store(&layer)
	return nil
}
