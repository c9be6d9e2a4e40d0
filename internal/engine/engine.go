// Package engine runs the rules. It stands between gRPC and the driver, where it
// takes each volume's lock and lets the faults strike calls, and it keeps the
// kernel in line with the rules after each change, timer and restart.
//
// It knows no fault by name: all that it does follows from their declarations.
package engine

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/faultcsi/faultcsi/internal/storage"
	"github.com/faultcsi/faultcsi/internal/storage/journal"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// Config is what an Engine works with.
type Config struct {
	Store *storage.Store
	Host  faults.Node
	// Cluster is nil when the driver runs with no Kubernetes.
	Cluster Cluster
	// Perform does a request's real work, with no fault and no locking.
	Perform func(context.Context, proto.Message) error
	// OnFire is told of each firing.
	OnFire func(*faults.Fault)
}

// Engine holds the rules of one node and its volumes.
type Engine struct {
	Config
	// background lasts as long as the driver, for work that no call waits on.
	background context.Context
	node       *subject

	mu      sync.Mutex
	volumes map[storage.ID]*subject
}

// New loads the rules that were in force when the driver last ran.
func New(ctx context.Context, config Config) *Engine {
	if config.Cluster == nil {
		config.Cluster = noCluster{}
	}
	e := &Engine{Config: config, background: ctx, volumes: map[storage.ID]*subject{}}
	e.node = e.loadNode()
	return e
}

// Start finishes what the last driver left undone. Node-wide faults are in force
// when it returns; the volumes follow, each before its next call.
func (e *Engine) Start() {
	e.node.reconcileNow()
	for _, v := range e.Store.All() {
		e.Sync(v.ID())
	}
}

func (e *Engine) loadNode() *subject {
	file := journal.New[notes](filepath.Join(e.Store.Dir, "node.state"))
	stored, err := file.Read()
	s := &subject{engine: e, store: file.Write}
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		// The Node still has the rules, so only their counts are lost.
		slog.Error("the node's rules start afresh, and will not be stored", "error", err)
		s.store, stored = func(notes, journal.Durability) error { return nil }, notes{}
	}
	s.restore(stored)
	return s
}

// Sync tells the engine that a volume has entered or left the store.
func (e *Engine) Sync(id storage.ID) {
	if s, err := e.subject(id); err == nil {
		s.schedule(0)
	}
}

// subject returns the rules of a volume that is in the store, and forgets those
// of one that is not.
func (e *Engine) subject(id storage.ID) (*subject, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	v, err := e.Store.Find(id)
	s := e.volumes[id]
	if s != nil && s.volume != v {
		s.close()
		delete(e.volumes, id)
		s = nil
	}
	if s != nil || err != nil {
		return s, err
	}
	if s, err = e.loadVolume(v); err == nil {
		e.volumes[id] = s
	}
	return s, err
}

// subjects returns the node and each of its volumes.
func (e *Engine) subjects() []*subject {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.AppendSeq([]*subject{e.node}, maps.Values(e.volumes))
}

// Statuses returns the status of the node and of each volume.
func (e *Engine) Statuses() []faults.Status {
	var statuses []faults.Status
	for _, s := range e.subjects() {
		statuses = append(statuses, s.status())
	}
	return statuses
}
