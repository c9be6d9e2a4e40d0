//go:build linux

package databases

import (
	"fmt"
	"os/exec"
)

// sqliteModes are the settings under which SQLite promises that a commit is durable.
var sqliteModes = []string{
	"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA wal_autocheckpoint=50;",
	"PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL;",
	"PRAGMA journal_mode=DELETE; PRAGMA synchronous=EXTRA;",
}

// sqlite has no server: each client is a process that opens the file. It takes the
// next mode at each start.
type sqlite struct {
	settings
	starts  int
	pragmas string
}

func (s *sqlite) shell(args ...string) *exec.Cmd {
	options := []string{"-bail", "-init", "/dev/null", "-cmd", fmt.Sprint(".timeout ", patience.Milliseconds()), s.dir + "/db"}
	return exec.Command("sqlite3", append(options, args...)...)
}

func (s *sqlite) query(statements ...string) (string, error) { return output(s.shell(statements...)) }

func (s *sqlite) create() error {
	_, err := s.query(createTables)
	return err
}

func (s *sqlite) start() error {
	s.pragmas = sqliteModes[s.starts%len(sqliteModes)]
	s.starts++
	if s.skipFsync {
		s.pragmas += " PRAGMA synchronous=OFF;"
	}
	verdict, err := s.query("PRAGMA integrity_check;")
	if err != nil {
		return err
	}
	if verdict != "ok" {
		return fmt.Errorf("the integrity check says %.200q", verdict)
	}
	_, err = s.query(s.pragmas) // Leaving or entering WAL mode needs the file to itself.
	return err
}

func (s *sqlite) connect() (client, error) {
	return startShell(s.shell("-cmd", s.pragmas), "BEGIN IMMEDIATE")
}

func (s *sqlite) read() (map[int]string, error) { return readSQL(s.query) }
func (s *sqlite) kill()                         {}
func (s *sqlite) wait()                         {}
