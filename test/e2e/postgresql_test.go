//go:build e2e

package e2e

import (
	"fmt"
	"testing"
)

// The pod and the claims of examples/postgresql.
const (
	postgresPod  = "postgresql-0"
	postgresData = "data-" + postgresPod
	postgresWAL  = "wal-" + postgresPod
)

// postgres is a release of examples/postgresql with a table of numbered rows.
type postgres struct{ *scene }

func installPostgres(t testing.TB, settings ...string) postgres {
	t.Helper()
	db := postgres{installChart(t, "postgresql", settings...)}
	db.awaitService()
	db.mustQuery("CREATE TABLE rows (id int PRIMARY KEY, text text)")
	return db
}

// query runs SQL as a client would: through the Service's name, with the password.
func (db postgres) query(sql string) (string, error) {
	return db.exec(postgresPod, "sh", "-c",
		`PGPASSWORD=$(cat /etc/postgresql-auth/password) PGCONNECT_TIMEOUT=5 psql --host=postgresql --no-align --tuples-only --command="$0"`, sql)
}

func (db postgres) mustQuery(sql string) string {
	db.t.Helper()
	output, err := db.query(sql)
	db.must(err)
	return output
}

// awaitService waits until queries work, which is a moment after the pod is ready.
func (db postgres) awaitService() {
	db.t.Helper()
	db.eventually("the Service to answer", func() error {
		_, err := db.query("SELECT 1")
		return err
	})
}

// insert commits the rows from first to last, in one transaction.
func (db postgres) insert(first, last int) error {
	_, err := db.query(fmt.Sprintf("INSERT INTO rows SELECT id, md5(id::text) FROM generate_series(%d, %d) id", first, last))
	return err
}

// expectRows checks that the rows from 1 to last are whole, and that their index agrees with them.
func (db postgres) expectRows(last int) {
	db.t.Helper()
	got := db.mustQuery(fmt.Sprintf("SELECT count(*) FROM rows WHERE id <= %d AND text = md5(id::text)", last))
	if got != fmt.Sprint(last) {
		db.t.Errorf("%s of %d committed rows are there", got, last)
	}
	db.mustQuery("CREATE EXTENSION IF NOT EXISTS amcheck; SELECT bt_index_check('rows_pkey', true)")
}

func TestPostgreSQLKeepsItsCommitsThroughAFullDiskAndAPowerCut(t *testing.T) {
	standInForGP3(t)
	t.Parallel()
	db := installPostgres(t)
	db.must(db.insert(1, 1000))

	db.inject(postgresData, "disk-full")
	db.shows(fmt.Sprint(db.insert(1001, 20000)), "could not extend file…No space left on device")
	db.heal(postgresData)
	db.must(db.insert(1001, 20000))

	db.inject(postgresWAL, "power-loss")
	db.waitKilled(postgresPod, "postgresql")
	db.waitPodLog(postgresPod, "automatic recovery in progress")
	db.awaitService()
	db.expectRows(20000)
}
