//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// etcdCluster is a release of examples/etcd.
type etcdCluster struct{ *scene }

// etcdMember is the number of a member, from 0 to 2.
type etcdMember int

func (m etcdMember) pod() string   { return fmt.Sprint("etcd-", int(m)) }
func (m etcdMember) claim() string { return "data-" + m.pod() }

func installEtcd(t testing.TB, settings ...string) etcdCluster {
	t.Helper()
	return etcdCluster{installChart(t, "etcd", settings...)}
}

// etcdctl runs in a member's pod, and talks to that member unless the arguments name other endpoints.
func (e etcdCluster) etcdctl(in etcdMember, args ...string) (string, error) {
	return e.exec(in.pod(), append([]string{"etcdctl"}, args...)...)
}

// put stores a key with itself as the value. It tries again while the members elect a leader.
func (e etcdCluster) put(through etcdMember, key string) {
	e.t.Helper()
	e.eventually("etcd to store "+key, func() error {
		_, err := e.etcdctl(through, "put", key, key)
		return err
	})
}

// expectKeys checks that a member's own copy has just these keys, given in their sorted order.
// The read is linearizable, so the member first catches up with the leader.
func (e etcdCluster) expectKeys(member etcdMember, keys ...string) {
	e.t.Helper()
	var got string
	e.eventually(member.pod()+" to answer", func() (err error) {
		got, err = e.etcdctl(member, "get", "", "--prefix", "--print-value-only")
		return err
	})
	if want := strings.Join(keys, "\n"); got != want {
		e.t.Errorf("%s has %q, want %q", member.pod(), got, want)
	}
}

func TestEtcdCarriesOnWithoutAMemberThatLostPower(t *testing.T) {
	standInForGP3(t)
	t.Parallel()
	const victim, survivor etcdMember = 0, 1
	e := installEtcd(t)
	e.put(victim, "before")

	e.inject(victim.claim(), "power-loss")
	e.put(survivor, "during")
	e.waitKilled(victim.pod(), "etcd")

	for member := range etcdMember(3) {
		e.expectKeys(member, "before", "during")
	}
	e.eventually("all members to be healthy, as seen through the Service", func() error {
		_, err := e.etcdctl(survivor, "--endpoints=etcd:2379", "endpoint", "health", "--cluster")
		return err
	})
}
