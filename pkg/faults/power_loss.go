package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
)

// Keep says which of a disk's unflushed sectors survive a power cut.
type Keep string

// The values of keep=.
const (
	KeepNone   Keep = "none"
	KeepRandom Keep = "random"
	KeepAll    Keep = "all"
)

var keepOption = newOption("keep", choiceKind("choice", []Keep{KeepNone, KeepRandom, KeepAll}, nil),
	"on the disk layer, which unflushed sectors reached the disk").orElse(string(KeepRandom))

const healsAfterCut = "By itself: the volume is mounted afresh, and kubelet restarts the containers. What was lost stays lost."

// killedSymptom is what a power cut leaves in the status of a pod.
var killedSymptom = Symptom{ObjectStatus, "exitCode: 137"}

func init() {
	register(Fault{
		Name:    "power-loss",
		Section: RunningPod,
		Summary: "The power goes, once. The containers that mount the volume are killed, and all that was not synced is gone, " +
			"renames included. On a Node it cuts every volume of the node at one instant.",
		Options:     []Option{keepOption.Option},
		Symptom:     killedSymptom,
		Scope:       VolumeOrNode,
		Provoked:    ByRunningPod,
		Heals:       healsAfterCut,
		Destructive: true,
		Once:        true,
		Needs:       Needs{Filesystem: true},
		Damage: &Damage{
			While:         WhilePublished,
			Instant:       true,
			Blocked:       nothingToCut,
			ApplyTogether: func(_ context.Context, all []Env) error { return cutPower(all...) },
		},
		Undo: restorePower,
	})
}

// onNode reports whether the rule is the Node's, in a hook that runs outside any call.
func (s Env) onNode() bool { return s.Volume.State == nil }

func nothingToCut(_ context.Context, s Env) error {
	if !s.onNode() {
		return s.Volume.Power.CanCut()
	}
	if len(poweredBy(s)) == 0 {
		return errors.New("the node has no volume in use whose power can be cut")
	}
	return nil
}

// poweredBy returns the volumes that a rule cuts.
func poweredBy(s Env) (volumes []Power) {
	if !s.onNode() {
		return []Power{s.Volume.Power}
	}
	for _, volume := range s.Node.Volumes() {
		if volume.Power.CanCut() == nil {
			volumes = append(volumes, volume.Power)
		}
	}
	return volumes
}

// cutPower makes one cut of all the volumes of some firings. Given the Env of a Node's
// rule, it cuts the whole node. restorePower is its Undo.
func cutPower(firings ...Env) error {
	var cuts []PowerCut
	for _, s := range firings {
		for _, volume := range poweredBy(s) {
			cuts = append(cuts, PowerCut{
				Volume: volume, ID: fmt.Sprint(s.FirstFired.UnixNano(), s.Random),
				Keep: keepOption.of(s.Rule), Seed: math.Float64bits(s.Random),
			})
		}
	}
	return firings[0].Node.CutPower(cuts)
}

func restorePower(ctx context.Context, s Env, m UndoRecord) error {
	if s.onNode() { // Each volume comes back by itself, so that none waits for another.
		var outages []error
		for _, volume := range s.Node.Volumes() {
			outages = append(outages, volume.Power.Outage())
		}
		return errors.Join(outages...)
	}
	if err := s.Volume.Power.RestorePower(ctx); err != nil {
		return err
	}
	// A record of format 1 may stand for a filesystem that was only shut down.
	return restoreDevice(ctx, s, m)
}
