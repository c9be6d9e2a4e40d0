//go:build linux

package databases

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const nobody = 65534

// postgresql is the machine's newest version, from Debian's package.
type postgresql struct {
	settings
	server
	bin string
}

func (p *postgresql) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir, cmd.Env = p.sockets, []string{"PGDATA=" + p.dir, "PGHOST=" + p.sockets, "PGUSER=postgres", "LC_ALL=C"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd
}

func (p *postgresql) shell(args ...string) *exec.Cmd {
	return p.command("psql", append([]string{"--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1"}, args...)...)
}

func (p *postgresql) query(statements ...string) (string, error) {
	var args []string
	for _, sql := range statements {
		args = append(args, "--command", sql)
	}
	return output(p.shell(args...))
}

func (p *postgresql) create() error {
	servers, _ := filepath.Glob("/usr/lib/postgresql/[1-9][0-9]/bin/postgres") // The pattern is well formed.
	if len(servers) == 0 {
		return errors.New("this test needs Debian's or Ubuntu's package postgresql")
	}
	p.bin = filepath.Dir(slices.Max(servers))
	if err := errors.Join(os.Chown(p.dir, nobody, nobody), os.Chown(p.sockets, nobody, nobody)); err != nil {
		return err
	}
	_, err := output(p.command("initdb", "--username=postgres", "--auth=trust", "--data-checksums", "--wal-segsize=1", "--no-sync"))
	if err == nil {
		err = p.startServer()
	}
	if err != nil {
		return err
	}
	defer p.stop()
	_, err = p.query(createTables, "CREATE EXTENSION amcheck")
	return err
}

func (p *postgresql) startServer() error {
	cmd := p.command("postgres", "--listen_addresses=", "--unix_socket_directories="+p.sockets, fmt.Sprint("--fsync=", !p.skipFsync),
		"--dynamic_shared_memory_type=sysv", "--recovery_init_sync_method=syncfs", "--restart_after_crash=off",
		// So little memory and log that pages are evicted, and checkpoints run, within a short load.
		"--shared_buffers=512kB", "--min_wal_size=2MB", "--max_wal_size=2MB")
	return p.server.start(cmd, func() error {
		conn, err := net.Dial("unix", p.sockets+"/.s.PGSQL.5432") // Which is cheaper to repeat than psql.
		if err != nil {
			return err
		}
		conn.Close()
		_, err = p.query("SELECT")
		return err
	})
}

func (p *postgresql) start() error {
	if err := p.startServer(); err != nil {
		return err
	}
	damage, err := p.query("SELECT * FROM verify_heapam('records', check_toast => true)", "SELECT * FROM verify_heapam('total')",
		"SELECT bt_index_parent_check('records_pkey', heapallindexed => true)")
	if damage != "" {
		return fmt.Errorf("amcheck says %.200q", damage)
	}
	return err
}

func (p *postgresql) connect() (client, error)      { return startShell(p.shell(), "BEGIN") }
func (p *postgresql) read() (map[int]string, error) { return readSQL(p.query) }
