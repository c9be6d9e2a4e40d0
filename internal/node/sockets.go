package node

import (
	"fmt"
	"log/slog"
	"os"
	"sync"

	"google.golang.org/grpc"

	"github.com/faultcsi/faultcsi/internal/cluster/kube"
	"github.com/faultcsi/faultcsi/internal/damage"
	"github.com/faultcsi/faultcsi/internal/listen"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

// sockets are the two ways in which kubelet reaches the driver: its CSI socket and
// its registration. Rules on the Node can turn off either.
type sockets struct {
	path      string
	newServer func() *grpc.Server
	// registrar is nil if the driver does not register itself.
	registrar *kube.Registrar

	mu sync.Mutex
	// running is false until the rules are loaded, so that what they turn off never shows.
	running, down, unregistered bool
	server                      *grpc.Server
}

func (s *sockets) setRunning(on bool) error { return s.change(func() { s.running = on }) }

func (s *sockets) serving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running && !s.down
}

// change makes a change, and then opens or closes the sockets to match.
func (s *sockets) change(edit func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	switch serving := s.running && !s.down; {
	case serving && s.server == nil:
		listener, err := listen.Socket(s.path)
		if err != nil {
			return fmt.Errorf("listening on the endpoint: %w", err)
		}
		s.server = s.newServer()
		go s.server.Serve(listener) //nolint:errcheck // It ends when stopped.
	case !serving && s.server != nil:
		s.server.Stop()
		s.server = nil
	}
	if s.registrar == nil {
		return nil
	}
	return s.registrar.Set(s.running && !s.unregistered)
}

// host implements faults.Node.
type host struct{ *Node }

func (h host) Name() string         { return h.config.Node }
func (h host) AttachedVolumes() int { return len(h.Store.AttachedVolumes()) }

func (h host) SetServing(on bool) error { return h.sockets.change(func() { h.sockets.down = !on }) }

// SetRegistered returns once a withdrawal is in force, so that the status is true.
func (h host) SetRegistered(on bool) error {
	var running bool
	err := h.sockets.change(func() { h.sockets.unregistered, running = !on, h.sockets.running })
	if err == nil && !on && running && h.cluster != nil {
		h.cluster.AwaitUnregistered()
	}
	return err
}

func (h host) Volumes() []faults.Volume { return h.engine.Volumes() }

func (h host) CutPower(cuts []faults.PowerCut) error {
	defer h.engine.SyncUnpowered()
	return damage.CutPower(cuts)
}

// Crash exits with the status that a Go program has after a panic.
func (host) Crash() {
	slog.Warn("exiting, as a rule on the Node asks")
	os.Exit(2)
}
