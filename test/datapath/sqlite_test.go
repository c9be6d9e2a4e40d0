//go:build linux

package datapath

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
)

var strikes = flag.Int("strikes", 4, "power-loss strikes on each kind of volume; the full form is 100")

// database is a sqlite3 process that commits rows without end.
type database struct {
	process *exec.Cmd
	// acknowledged yields each row's number once its commit has returned.
	acknowledged *bufio.Scanner
}

func startDatabase(t *testing.T, path, pragmas string) database {
	t.Helper()
	process := exec.Command("sqlite3", "-bail", path)
	input, err := process.StdinPipe()
	must(t, err)
	out, err := process.StdoutPipe()
	must(t, err)
	must(t, process.Start())
	go func() {
		_, err := io.WriteString(input, ".output /dev/null\n"+pragmas+"\n.output\n")
		for err == nil {
			_, err = io.WriteString(input, "INSERT INTO rows (payload) VALUES (randomblob(200));\nSELECT last_insert_rowid();\n")
		}
	}()
	return database{process, bufio.NewScanner(out)}
}

// strike cuts the power in the middle of a stream of commits, waits for the volume to
// come back, and returns the last row that was acknowledged.
func strike(p *pod, number int, name, pragmas string) (last int) {
	t := p.t
	t.Helper()
	db := startDatabase(t, p.path(name), pragmas)
	cutAfter, cut := 1+rand.New(rand.NewPCG(uint64(number), 0)).IntN(30), make(chan error, 1)
	commits := 0
	for db.acknowledged.Scan() {
		var err error
		last, err = strconv.Atoi(db.acknowledged.Text())
		must(t, err)
		if commits++; commits == cutAfter {
			go func() { cut <- p.TrySetRules(t.Context(), fmt.Sprint("power-loss id=", name, number)) }()
		}
	}
	if err := db.process.Wait(); err == nil || commits < cutAfter {
		t.Fatalf("sqlite3 ended with %v after %d commits, and not for want of power", err, commits)
	}
	must(t, <-cut)
	p.awaitPower("power-loss")
	return last
}

func TestSQLiteLosesNoAcknowledgedCommit(t *testing.T) {
	const schema = "CREATE TABLE rows (id INTEGER PRIMARY KEY, payload BLOB)"
	careful := []string{
		"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;",
		"PRAGMA journal_mode=TRUNCATE; PRAGMA synchronous=FULL;",
		"PRAGMA journal_mode=DELETE; PRAGMA synchronous=EXTRA;",
	}
	on(t, filesystems, func(t *testing.T, p *pod) {
		p.sh("sqlite3 careful.db '" + schema + "'; cp careful.db empty.db; sync careful.db empty.db .")
		var commits, carelessLosses int
		for i := range *strikes {
			commits = strike(p, i, "careful.db", careful[i%len(careful)])
			got := p.sh(fmt.Sprintf("sqlite3 careful.db 'PRAGMA integrity_check; SELECT count(*) FROM rows WHERE id <= %d'", commits))
			equal(t, fmt.Sprint("the database after strike ", i), got, fmt.Sprint("ok\n", commits))

			p.sh("rm -f careless.db*; cp empty.db careless.db; sync careless.db .")
			acknowledged := strike(p, i, "careless.db", "PRAGMA synchronous=OFF;")
			rows, _ := p.command("sqlite3 careless.db 'SELECT count(*) FROM rows'").Output() // It may be corrupt.
			if kept, _ := strconv.Atoi(strings.TrimSpace(string(rows))); kept < acknowledged {
				carelessLosses++
			}
			must(t, os.Remove(p.path("careless.db")))
		}
		t.Logf("%d strikes lost none of %d synced commits; without fsync, %d strikes of %[1]d lost data", *strikes, commits, carelessLosses)
		if carelessLosses == 0 {
			t.Error("a writer that skips fsync lost nothing")
		}
	})
}
