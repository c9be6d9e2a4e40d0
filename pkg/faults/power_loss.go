package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// Keep says which of a disk's unflushed sectors survive a power cut.
type Keep string

// The values of keep=.
const (
	KeepNone   Keep = "none"
	KeepRandom Keep = "random"
	KeepAll    Keep = "all"
)

// Loss counts the sectors that were in a disk's cache at a power cut.
type Loss struct{ Lost, Unflushed int }

// Plus returns the sum of two losses.
func (l Loss) Plus(other Loss) Loss { return Loss{l.Lost + other.Lost, l.Unflushed + other.Unflushed} }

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
		Needs:       Needs{DiskLayerIfRaw: true},
		Damage: &Damage{
			While:         WhilePublished,
			Instant:       true,
			DespiteStall:  true,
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
	if !slices.ContainsFunc(s.Node.Volumes(), func(v Volume) bool { return len(v.State.Targets()) > 0 && v.Power.CanCut() == nil }) {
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
	volumes := make([][]Power, len(firings))
	for i, s := range firings {
		volumes[i] = poweredBy(s)
		for _, volume := range volumes[i] {
			cuts = append(cuts, PowerCut{
				Volume: volume, ID: fmt.Sprint(s.FirstFired.UnixNano(), s.Random),
				Keep: keepOption.of(s.Rule), Seed: math.Float64bits(s.Random),
			})
		}
	}
	if err := firings[0].Node.CutPower(cuts); err != nil {
		return err
	}
	var failures []error
	for i, s := range firings {
		failures = append(failures, noteLoss(s, volumes[i]))
	}
	return errors.Join(failures...)
}

// noteLoss lets a user see whether the cut has put the application to the test.
func noteLoss(s Env, volumes []Power) error {
	var total Loss
	known := false
	for _, volume := range volumes {
		loss, onDiskLayer := volume.Loss()
		total, known = total.Plus(loss), known || onDiskLayer
	}
	if !known {
		return nil
	}
	return s.UndoLog.Record(UndoRecord{Remark: fmt.Sprintf("lost %d of %d unflushed sectors", total.Lost, total.Unflushed)})
}

func restorePower(ctx context.Context, s Env, m UndoRecord) error {
	if s.onNode() { // Each volume comes back by itself, so that none waits for another.
		var outages []error
		for _, volume := range s.Node.Volumes() {
			outages = append(outages, volume.Power.Outage())
		}
		return errors.Join(outages...)
	}
	if !s.Volume.Power.WasCut() { // A record of format 1 may stand for a filesystem that was only shut down.
		return restoreDevice(ctx, s, m)
	}
	return s.Volume.Power.RestorePower(ctx)
}
