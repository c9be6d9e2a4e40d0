package pki

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/faultcsi/faultcsi/internal/names"
	"github.com/faultcsi/faultcsi/internal/testing/testenv"
)

func TestEmptyingTheSecretReplacesEveryonesKeys(t *testing.T) {
	empty := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: names.Namespace, Name: names.PeerKeysSecret}}
	client := fake.NewSimpleClientset(empty)
	var router, node Keys
	go router.Follow(t.Context(), client)
	go node.Follow(t.Context(), client)
	// The fake server drops what happens between a list and its watch.
	testenv.Eventually(t, "both to list and watch", func() bool { return len(client.Actions()) >= 4 })
	if _, err := node.current(); err == nil {
		t.Fatal("there are keys before any were made")
	}
	go FillSecret(t.Context(), client)
	agree := func() bool {
		ours, theirs := router.certificate.Load(), node.certificate.Load()
		return ours != nil && theirs != nil && ours.Leaf.Equal(theirs.Leaf)
	}
	testenv.Eventually(t, "both to have the same keys", agree)

	old := node.certificate.Load()
	if _, err := client.CoreV1().Secrets(names.Namespace).Update(t.Context(), empty, metav1.UpdateOptions{}); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "both to have new keys", func() bool { return agree() && !node.certificate.Load().Leaf.Equal(old.Leaf) })
}
