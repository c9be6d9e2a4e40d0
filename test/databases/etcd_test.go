//go:build linux

package databases

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"

	"go.etcd.io/bbolt"
)

// etcdProgram builds the version that the local cluster pins, into Go's cache.
var etcdProgram = sync.OnceValues(func() (string, error) {
	cmd := exec.Command("go", "-C", "../cluster/tools", "tool", "-n", "go.etcd.io/etcd/server/v3")
	cmd.Env = append(os.Environ(), "GOWORK=off", "CGO_ENABLED=0")
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	return strings.TrimSpace(string(path)), err
})

// etcd is a cluster of one member, so no other can make up for a loss.
type etcd struct {
	settings
	server
}

func (e *etcd) create() error {
	defer e.stop()
	return e.startServer()
}

func (e *etcd) startServer() error {
	program, err := etcdProgram()
	if err != nil {
		return err
	}
	// Each of these is a socket file in the working directory, named "host:port".
	const clients, peers = "unix://client:0", "unix://peer:0"
	cmd := exec.Command(program, "--data-dir", e.dir, fmt.Sprint("--unsafe-no-fsync=", e.skipFsync), "--log-level=warn",
		"--listen-client-urls", clients, "--advertise-client-urls", clients,
		"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers, "--initial-cluster", "default="+peers,
		"--heartbeat-interval=5", "--election-timeout=25",
		// So that the backend commits, and snapshots are taken, within a short load.
		"--backend-batch-interval=10ms", "--snapshot-count=50")
	cmd.Dir, cmd.Env = e.sockets, []string{"ETCD_VERIFY=all"}
	return e.server.start(cmd, func() error {
		_, err := e.list("none")
		return err
	})
}

func (e *etcd) start() error {
	checker := exec.Command("/proc/self/exe")
	checker.Env = []string{boltVariable + "=" + e.dir + "/member/snap/db"}
	if _, err := output(checker); err != nil {
		return err
	}
	return e.startServer()
}

// boltVariable makes the test program run checkBolt on a file, and nothing else. That
// gets a process of its own, since bbolt may crash on a damaged file.
const boltVariable = "FAULTCSI_TEST_CHECK_BOLT"

// checkBolt walks every page of etcd's backend.
func checkBolt(path string) error {
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) (err error) {
		for damage := range tx.Check() {
			err = errors.Join(err, damage)
		}
		return err
	})
}

// keyValue is a record, and also a request for a range, in etcd's JSON API.
type keyValue struct {
	Key      []byte `json:"key"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
}

type etcdClient struct{ http.Client }

func (e *etcd) client() *etcdClient {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", e.sockets+"/client:0")
	}
	return &etcdClient{http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: patience}}
}

func (c *etcdClient) call(method string, request keyValue) ([]byte, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	response, err := c.Post("http://localhost/v3/kv/"+method, "application/json", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", response.Status, answer)
	}
	return answer, err
}

func (c *etcdClient) commit(id int, value string) error {
	_, err := c.call("put", keyValue{Key: []byte(strconv.Itoa(id)), Value: []byte(value)})
	return err
}

func (c *etcdClient) kill()  {} // A call ends with the server.
func (c *etcdClient) close() { c.CloseIdleConnections() }

func (e *etcd) connect() (client, error)      { return e.client(), nil }
func (e *etcd) read() (map[int]string, error) { return e.list("0") }

// list returns the records from a key on.
func (e *etcd) list(first string) (map[int]string, error) {
	c := e.client()
	defer c.close()
	answer, err := c.call("range", keyValue{Key: []byte(first), RangeEnd: []byte{0}})
	var found struct{ KVs []keyValue }
	if err == nil {
		err = json.Unmarshal(answer, &found)
	}
	records := map[int]string{}
	for _, record := range found.KVs {
		id, badKey := strconv.Atoi(string(record.Key))
		records[id], err = string(record.Value), errors.Join(err, badKey)
	}
	return records, err
}
