package storage

import "errors"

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

// Layered reports whether the volume's targets go through a layer, live or stale.
func (v *Volume) Layered() bool { return isMountPoint(v.mountPath(layerMount)) }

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

func (v *Volume) startLayer() error {
	path := v.mountPath(layerMount)
	if err := makeMountPoint(path, false); err != nil {
		return err
	}
	layer, err := v.mountLayer(v.State().Staging, path)
	if err != nil {
		return errors.Join(err, removeMount(path))
	}
	v.layer.Store(&layer)
	return nil
}

func (v *Volume) stopLayer() error {
	if layer := v.Layer(); layer != nil {
		if err := layer.Close(); err != nil {
			return err
		}
		v.layer.Store(nil)
	}
	return removeMount(v.mountPath(layerMount))
}
