//go:build linux

package databases

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
)

// The SQL databases keep each record in one table, and count them in another. So a
// transaction both adds pages and overwrites them, and half of one would show.
const (
	createTables = `CREATE TABLE records (id INTEGER PRIMARY KEY, value TEXT);
		CREATE TABLE total (records INTEGER); INSERT INTO total VALUES (0);`
	selectRecords   = "SELECT id, value FROM records;"
	selectUncounted = "SELECT (SELECT count(*) FROM records) - records FROM total;"
)

// sqlShell is a client that types into psql or sqlite3, which must exit at an error.
type sqlShell struct {
	cmd     *exec.Cmd
	input   io.Writer
	answers *bufio.Scanner
	begin   string
}

func startShell(cmd *exec.Cmd, begin string) (client, error) {
	input, inErr := cmd.StdinPipe()
	answers, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	return &sqlShell{cmd, input, bufio.NewScanner(answers), begin}, cmd.Start()
}

func (s *sqlShell) commit(id int, value string) error {
	const script = "%s;\nINSERT INTO records VALUES (%d, '%s');\nUPDATE total SET records = records + 1;\nCOMMIT;\nSELECT 'committed';\n"
	if _, err := fmt.Fprintf(s.input, script, s.begin, id, value); err != nil {
		return err
	}
	for s.answers.Scan() {
		if s.answers.Text() == "committed" {
			return nil
		}
	}
	return fmt.Errorf("%s has exited", s.cmd.Path)
}

// kill leaves the answers open, so that one which was on its way is still read.
func (s *sqlShell) kill() { _ = s.cmd.Process.Kill() } // It may have exited by itself.

func (s *sqlShell) close() { _ = s.cmd.Wait() } // It was killed.

// readSQL returns the records, given a way to run a query.
func readSQL(query func(statements ...string) (string, error)) (map[int]string, error) {
	rows, err := query(selectUncounted, selectRecords)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(rows, "\n")
	if lines[0] != "0" {
		return nil, fmt.Errorf("half of a transaction is there: the total is off by %.20q", lines[0])
	}
	records := map[int]string{}
	for _, row := range lines[1:] {
		number, value, _ := strings.Cut(row, "|")
		id, err := strconv.Atoi(number)
		if err != nil {
			return nil, err
		}
		records[id] = value
	}
	return records, nil
}
