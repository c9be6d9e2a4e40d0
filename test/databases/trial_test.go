//go:build linux

package databases

import (
	"encoding/hex"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

var seed = flag.Uint64("seed", 1, "chooses the moments of the cuts, and the sectors that survive them")

// database is a real database that stores numbered records.
type database interface {
	// create makes an empty one, and leaves nothing running.
	create() error
	// start recovers it, and runs its own integrity check.
	start() error
	connect() (client, error)
	read() (map[int]string, error)
	// kill ends its server, if one is running.
	kill()
}

// client is one connection to a database.
type client interface {
	// commit returns nil once the database has acknowledged the record.
	commit(id int, value string) error
	// kill makes a commit return, and close follows that.
	kill()
	close()
}

type settings struct {
	// dir is on the volume, and sockets is not.
	dir, sockets string
	skipFsync    bool
}

var databases = map[string]func(settings) database{
	"postgresql": func(s settings) database { return &postgresql{settings: s} },
	"etcd":       func(s settings) database { return &etcd{settings: s} },
	"sqlite":     func(s settings) database { return &sqlite{settings: s} },
}

// valueOf is what a record must hold. One in sixteen spans several sectors, so a cut can tear it.
func valueOf(id int) string {
	value := make([]byte, 50)
	if id%16 == 0 {
		value = make([]byte, 5000)
	}
	_, _ = rand.NewChaCha8([32]byte{byte(id), byte(id >> 8), byte(id >> 16)}).Read(value) // It cannot fail.
	return hex.EncodeToString(value)
}

// trial is one database on one disk, and all that the database has promised.
type trial struct {
	*disk
	db     database
	random *rand.Rand
	lastID atomic.Int64

	mu           sync.Mutex
	acknowledged []int
}

// newTrial returns with the database running, and all of it on the disk.
func newTrial(t *testing.T, d *disk, name string, skipFsync bool) *trial {
	t.Helper()
	s := settings{dir: d.path(name), sockets: testenv.Dir(t), skipFsync: skipFsync}
	tr := &trial{disk: d, db: databases[name](s), random: rand.New(rand.NewPCG(*seed, 0))}
	t.Cleanup(tr.db.kill)
	must(t, os.Mkdir(s.dir, 0o700))
	must(t, tr.db.create())
	must(t, tr.db.start())
	d.sync()
	return tr
}

// cutUnderLoad cuts the power while several clients commit, and then kills them and
// the database. They run on through the cut, and whatever they are told counts.
func (tr *trial) cutUnderLoad() {
	tr.t.Helper()
	const clients, mostCommits = 4, 150
	var connected []client
	var writers sync.WaitGroup
	var remaining atomic.Int64
	remaining.Store(1 + tr.random.Int64N(mostCommits))
	due, failed := make(chan struct{}), make(chan error, clients)
	for range clients {
		c, err := tr.db.connect()
		must(tr.t, err)
		defer c.close()
		writers.Go(func() {
			failed <- tr.write(c, func() {
				if remaining.Add(-1) == 0 {
					close(due)
				}
			})
		})
		connected = append(connected, c)
	}
	select {
	case <-due:
		tr.cutPower()
	case err := <-failed:
		tr.t.Errorf("a commit failed with the power on: %v", err)
	case <-time.After(patience):
		tr.t.Error("the commits have stalled")
	}
	tr.db.kill()
	for _, c := range connected {
		c.kill()
	}
	writers.Wait()
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

// write commits new records until one fails.
func (tr *trial) write(c client, committed func()) error {
	for {
		id := int(tr.lastID.Add(1))
		if err := c.commit(id, valueOf(id)); err != nil {
			return err
		}
		tr.mu.Lock()
		tr.acknowledged = append(tr.acknowledged, id)
		tr.mu.Unlock()
		committed()
	}
}

// recover starts the database after a cut, and says which of its promises it has broken.
func (tr *trial) recover() error {
	if err := tr.awaitPower(); err != nil {
		return err
	}
	if err := tr.db.start(); err != nil {
		return err
	}
	records, err := tr.db.read()
	if err != nil {
		return err
	}
	for id, value := range records {
		if value != valueOf(id) {
			return fmt.Errorf("record %d holds what was never written: %.40q", id, value)
		}
	}
	var lost []int
	for _, id := range tr.acknowledged {
		if _, kept := records[id]; !kept {
			lost = append(lost, id)
		}
	}
	if len(lost) > 0 {
		return fmt.Errorf("%d of %d acknowledged commits are lost, such as record %d", len(lost), len(tr.acknowledged), lost[0])
	}
	return nil
}
