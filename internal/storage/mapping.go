package storage

import (
	"regexp"
	"slices"

	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/internal/storage/loop"
)

// Once a raw block volume is published, kubelet maps it: it attaches a loop device of its
// own to the target, to keep that open. Recent kernels flush the target then, while they
// hold a lock that every loop device of the machine needs. So no rule may hold that flush.

// kubeletTarget finds the volume's name and the pod's UID in kubelet's path for a raw block volume.
var kubeletTarget = regexp.MustCompile(`/volumeDevices/publish/([^/]+)/([^/]+)$`)

// willBeMapped reports whether a new target is one whose mapping a rule could hold.
func (v *Volume) willBeMapped(path string) bool {
	return v.State().Block && v.HasDiskLayer() && kubeletTarget.MatchString(path)
}

// CheckMapped reports whether kubelet has mapped every target. It records those that it
// finds mapped, since kubelet unmaps a target before it unpublishes it. It needs no lock.
func (v *Volume) CheckMapped() bool {
	all := true
	for _, target := range v.State().Targets {
		if !target.Unmapped {
			continue
		}
		names := kubeletTarget.FindStringSubmatch(target.Path)
		if names != nil && !loop.HasFileEndingIn("/"+names[1]+"/dev/"+names[2]) {
			all = false
			continue
		}
		_ = v.forget(journal.SurvivesKill, func(s *State) { // If this fails, the next check finds the device again.
			if i := slices.Index(s.Targets, target); i >= 0 {
				s.Targets[i].Unmapped = false
			}
		})
	}
	return all
}
