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
	// kill sends SIGKILL to its server, if one is running, and wait returns once that has gone.
	kill()
	wait()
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
	db        database
	skipFsync bool
	random    *rand.Rand
	lastID    atomic.Int64

	mu           sync.Mutex
	acknowledged []int
}

// newTrial returns with the database running, and all of it on the disk.
func newTrial(t *testing.T, d *disk, name string, skipFsync bool) *trial {
	t.Helper()
	s := settings{dir: d.path(name), sockets: testenv.Dir(t), skipFsync: skipFsync}
	tr := &trial{disk: d, db: databases[name](s), skipFsync: skipFsync, random: rand.New(rand.NewPCG(*seed, 0))}
	t.Cleanup(tr.stop)
	must(t, os.Mkdir(s.dir, 0o700))
	must(t, tr.db.create())
	must(t, tr.db.start())
	d.sync()
	return tr
}

func (tr *trial) stop() {
	tr.db.kill()
	tr.db.wait()
}

// load is several clients that commit new records without end.
type load struct {
	clients []client
	writers sync.WaitGroup
	// remaining counts the commits down to the cut, and due is closed at zero.
	remaining atomic.Int64
	due       chan struct{}
	failed    chan error
	// deaf is set once an acknowledgement no longer counts.
	deaf atomic.Bool
}

// cutUnderLoad cuts the power after a random number of commits, and kills the database.
//
// Nothing that a process says after a real cut is heard. One that lives on here can be
// wrong: SQLite takes a directory that it cannot open for synced. So every other cut holds
// a flush and kills first, and all that was acknowledged counts. The rest strike while the
// database runs freely, and count what it acknowledged until the cut was asked for.
func (tr *trial) cutUnderLoad() {
	tr.t.Helper()
	const clients, mostCommits = 4, 150
	l := &load{due: make(chan struct{}), failed: make(chan error, clients)}
	l.remaining.Store(1 + tr.random.Int64N(mostCommits))
	kill := func() {
		tr.db.kill()
		for _, c := range l.clients {
			c.kill()
		}
	}
	defer func() {
		kill()
		tr.db.wait()
		l.writers.Wait()
		for _, c := range l.clients {
			c.close()
		}
	}()
	for range clients {
		c, err := tr.db.connect()
		must(tr.t, err)
		l.clients = append(l.clients, c)
		l.writers.Go(func() { l.failed <- tr.write(c, l) })
	}
	select {
	case <-l.due:
	case err := <-l.failed:
		tr.t.Fatalf("a commit failed with the power on: %v", err)
	case <-time.After(patience):
		tr.t.Fatal("the commits have stalled")
	}
	if tr.cuts%2 == 0 && !tr.skipFsync {
		tr.holdFlush()
		kill()
	} else {
		l.deaf.Store(true)
	}
	tr.cutPower()
}

// write commits new records until one fails.
func (tr *trial) write(c client, l *load) error {
	for {
		id := int(tr.lastID.Add(1))
		if err := c.commit(id, valueOf(id)); err != nil {
			return err
		}
		if !l.deaf.Load() {
			tr.mu.Lock()
			tr.acknowledged = append(tr.acknowledged, id)
			tr.mu.Unlock()
		}
		if l.remaining.Add(-1) == 0 {
			close(l.due)
		}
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
