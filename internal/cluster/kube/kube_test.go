package kube

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/faultcsi/faultcsi/internal/engine"
	"github.com/faultcsi/faultcsi/pkg/faults"
)

func withRules(name, rules string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, ResourceVersion: "1", Annotations: map[string]string{faults.RulesKey: rules}}
}

// slowAPI answers each read after a delay, with an object whose rules are "new".
type slowAPI time.Duration

func (delay slowAPI) RoundTrip(request *http.Request) (*http.Response, error) {
	select {
	case <-time.After(time.Duration(delay)):
	case <-request.Context().Done():
		return nil, request.Context().Err()
	}
	kinds := map[string]string{"pv": "PersistentVolume", "data": "PersistentVolumeClaim", "test": "Namespace", "node1": "Node"}
	name := path.Base(request.URL.Path)
	answer := httptest.NewRecorder()
	answer.Header().Set("Content-Type", "application/json")
	err := json.NewEncoder(answer).Encode(metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kinds[name]}, ObjectMeta: withRules(name, "new"),
	})
	return answer.Result(), err
}

// The clock is synctest's, so the times are exact on any machine.
func TestACallWaitsForASlowAPIServerAndThenTakesTheLastKnownRules(t *testing.T) {
	for delay, want := range map[time.Duration][]string{
		apiTimeout - time.Millisecond: {"new", "new", "new", "new"},
		apiTimeout + time.Millisecond: {"known"},
		time.Hour:                     {"known"},
	} {
		cluster, err := New(&rest.Config{Host: "api.invalid", Transport: slowAPI(delay)}, "node1")
		if err != nil {
			t.Fatal(err)
		}
		if err := cluster.namespaces.informer.GetStore().Add(&corev1.Namespace{ObjectMeta: withRules("test", "known")}); err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			var got []string
			for _, observation := range cluster.Fetch(t.Context(), engine.Ref{PersistentVolume: "pv", Namespace: "test", Claim: "data"}) {
				got = append(got, observation.Setting.Text)
			}
			if took := time.Since(start); !slices.Equal(got, want) || took != min(delay, apiTimeout) {
				t.Errorf("with answers after %s, the rules were %q after %s; want %q", delay, got, took, want)
			}
		})
	}
}
