//go:build linux

package layers

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/faultcsi/faultcsi/internal/layers/process"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// powerOrder turns a disk off or on.
type powerOrder struct {
	// Cut turns it off, and Keep and Seed then choose the unflushed sectors that survive.
	Cut  bool
	Keep faults.Keep
	Seed uint64
	// Ruled says that its rules are in force once it is on.
	Ruled bool
}

// CutPower makes the disk layer at a mount point fail every request, and lose part of
// its write cache. It is safe to repeat.
func (m *Manager) CutPower(mountPoint string, keep faults.Keep, seed uint64) error {
	return m.orderPower(mountPoint, powerOrder{Cut: true, Keep: keep, Seed: seed})
}

// PowerOn undoes CutPower. Unless ruled is set, no rule strikes until the next PowerOn.
func (m *Manager) PowerOn(mountPoint string, ruled bool) error {
	return m.orderPower(mountPoint, powerOrder{Ruled: ruled})
}

func (m *Manager) orderPower(mountPoint string, o powerOrder) error {
	return m.unlessLost(mountPoint, func(layer *Layer) error { return layer.send(context.Background(), order{Power: &o}) })
}

// LastLoss returns what the latest power cut did to the disk layer at a mount point.
func (m *Manager) LastLoss(mountPoint string) (loss faults.Loss, known bool) {
	text, err := os.ReadFile(m.dir(mountPoint).Path(lossFile))
	return loss, err == nil && json.Unmarshal(text, &loss) == nil
}

// switchPower is the layer's side of a powerOrder.
func (d *mountedDisk) switchPower(o powerOrder) error {
	d.switching.Lock()
	defer d.switching.Unlock()
	if !o.Cut {
		d.wasCut = false
		d.PowerOn(o.Ruled)
		return nil
	}
	loss, err := d.CutPower(o.Keep, o.Seed)
	if err == nil && !d.wasCut { // A repeat finds nothing left to lose.
		d.wasCut = true
		err = saveLoss(d.dir, loss)
	}
	return err
}

// saveLoss leaves no file where there is no room, since a cut must work on a full disk too.
func saveLoss(dir process.Dir, loss faults.Loss) error {
	text, err := json.Marshal(loss)
	if err == nil && os.WriteFile(dir.Path(lossFile), text, 0o600) == nil {
		return nil
	}
	if err := os.Remove(dir.Path(lossFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
