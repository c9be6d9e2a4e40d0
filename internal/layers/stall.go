//go:build linux

package layers

import (
	"context"
	"errors"
)

// This file has what keeps the driver from waiting for a disk that a rule holds up.

// Stalled reports whether the layer at a mount point has a rule in force that holds
// requests for longer than the driver could wait.
func (m *Manager) Stalled(mountPoint string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	layer := m.connected[mountPoint]
	return layer != nil && layer.stalled.Load() && !layer.conn.Closed()
}

// Holding reports whether a rule is holding a request in the layer at a mount point.
func (m *Manager) Holding(mountPoint string) bool {
	for _, count := range m.SavedCounts(mountPoint) {
		if count.Holding > 0 {
			return true
		}
	}
	return false
}

// DropRules takes every rule out of the layer at a mount point, if that has a process.
func (m *Manager) DropRules(mountPoint string) error {
	return m.unlessLost(mountPoint, func(layer *Layer) error { return layer.SetRules(context.Background(), nil) })
}

func (m *Manager) unlessLost(mountPoint string, use func(*Layer) error) error {
	layer, err := m.Connect(mountPoint, nil)
	if err == nil {
		err = use(layer)
	}
	if errors.Is(err, ErrLost) {
		return nil
	}
	return err
}
