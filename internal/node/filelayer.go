package node

import (
	"context"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/internal/layers"
)

func (v *engineVolume) UseFileLayer(use bool) { v.stored.UseFileLayer(use) }

// layer returns nil unless a file layer is serving the volume.
func (v *engineVolume) layer() *layers.Layer {
	if !v.stored.Layered() {
		return nil
	}
	layer, err := v.node.layers.Connect(v.stored.LayerPath(), layerEvents{v})
	if err != nil || layer.Lost() {
		return nil
	}
	return layer
}

func (v *engineVolume) FileLayer() engine.FileLayer {
	if layer := v.layer(); layer != nil {
		return fileLayer{layer}
	}
	return nil
}

func (v *engineVolume) FileCounts() map[string]engine.FileCount {
	counts := map[string]engine.FileCount{}
	for key, count := range v.node.layers.SavedCounts(v.stored.LayerPath()) {
		counts[key] = engine.FileCount(count)
	}
	return counts
}

// AbortLayer implements faults.Layer.
func (v *engineVolume) AbortLayer() error {
	if layer := v.layer(); layer != nil {
		return layer.Abort()
	}
	return nil
}

// TurnLayerReadOnly implements faults.Layer.
func (v *engineVolume) TurnLayerReadOnly(ctx context.Context) (layered bool, err error) {
	if layer := v.layer(); layer != nil {
		return true, layer.TurnReadOnly(ctx)
	}
	return false, nil
}

// fileLayer implements engine.FileLayer.
type fileLayer struct{ layer *layers.Layer }

func (l fileLayer) SetRules(ctx context.Context, rules []engine.FileRule) error {
	converted := make([]layers.Rule, len(rules))
	for i, rule := range rules {
		converted[i] = layers.Rule(rule)
	}
	return l.layer.SetRules(ctx, converted)
}

// layerEvents implements layers.Events.
type layerEvents struct{ volume *engineVolume }

func (e layerEvents) Changed() { e.volume.node.volumeChanged(e.volume.stored.ID()) }

func (e layerEvents) Finish(ctx context.Context, key string) error {
	return e.volume.node.engine.FinishFileStrike(ctx, engine.VolumeID(e.volume.stored.ID()), key)
}
