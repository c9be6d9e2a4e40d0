package faults

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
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
			Premature:     nothingToKill,
			ApplyTogether: func(_ context.Context, all []Env) error { return cutPower(all...) },
		},
		Undo: restorePower,
	})
}

var errNoContainer = errors.New("no running container mounts the volume")

func isPublished(v Volume) bool { return len(v.State.Targets()) > 0 }

// onNode reports whether the rule is the Node's, in a hook that runs outside any call.
func (s Env) onNode() bool { return s.Volume.State == nil }

func nothingToCut(_ context.Context, s Env) error {
	if !s.onNode() {
		return s.Volume.Power.CanCut()
	}
	if volumes, _ := poweredBy(s); !slices.ContainsFunc(volumes, isPublished) {
		return errors.New("the node has no volume in use whose power can be cut")
	}
	return nil
}

// nothingToKill keeps a rule that was there before its pod from striking ahead of the pod's containers.
func nothingToKill(s Env) error {
	volumes, _ := poweredBy(s)
	if !slices.ContainsFunc(volumes, func(v Volume) bool { return isPublished(v) && !v.Power.AwaitsContainer() }) && slices.ContainsFunc(volumes, isPublished) {
		return errNoContainer
	}
	return nil
}

// poweredBy returns the volumes that a rule cuts, and why it leaves out each other one that a pod has.
func poweredBy(s Env) (volumes []Volume, leftOut []error) {
	if !s.onNode() {
		return []Volume{s.Volume}, nil
	}
	for _, volume := range s.Node.Volumes() {
		if err := volume.Power.CanCut(); err == nil {
			volumes = append(volumes, volume)
		} else if isPublished(volume) && volume.Power.Outage() == nil {
			leftOut = append(leftOut, err)
		}
	}
	return volumes, leftOut
}

// cutPower makes one cut of all the volumes of some firings. Given the Env of a Node's
// rule, it cuts the whole node. restorePower is its Undo.
func cutPower(firings ...Env) error {
	var cuts []PowerCut
	outcomes := make([]cutOutcome, len(firings))
	for i, s := range firings {
		outcomes[i].volumes, outcomes[i].leftOut = poweredBy(s)
		outcomes[i].killsNothing = nothingToKill(s) != nil
		for _, volume := range outcomes[i].volumes {
			cuts = append(cuts, PowerCut{
				Volume: volume.Power, ID: fmt.Sprint(s.FirstFired.UnixNano(), s.Random),
				Keep: keepOption.of(s.Rule), Seed: math.Float64bits(s.Random),
			})
		}
	}
	if err := firings[0].Node.CutPower(cuts); err != nil {
		return err
	}
	var failures []error
	for i, s := range firings {
		if remark := outcomes[i].String(); remark != "" {
			failures = append(failures, s.UndoLog.Record(UndoRecord{Remark: remark}))
		}
	}
	return errors.Join(failures...)
}

// cutOutcome lets a user see whether a rule's cut has put the application to the test.
type cutOutcome struct {
	volumes      []Volume
	leftOut      []error
	killsNothing bool
}

func (o cutOutcome) String() string {
	var remarks []string
	var total Loss
	known := false
	for _, volume := range o.volumes {
		loss, onDiskLayer := volume.Power.Loss()
		total, known = total.Plus(loss), known || onDiskLayer
	}
	if known {
		remarks = append(remarks, fmt.Sprintf("lost %d of %d unflushed sectors", total.Lost, total.Unflushed))
	}
	if o.killsNothing {
		remarks = append(remarks, "no container was running on the volume")
	}
	if len(o.leftOut) > 0 {
		remarks = append(remarks, fmt.Sprintf("left out %d of the node's volumes: %v", len(o.leftOut), o.leftOut[0]))
	}
	return strings.Join(remarks, "; ")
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
