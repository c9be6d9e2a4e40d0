// Package apiserver is as much of a Kubernetes API server as one node's driver
// uses, so that a test can give the real driver annotations with no cluster.
package apiserver

import (
	"maps"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// Object is a Node, a Namespace, a PersistentVolume or a claim.
type Object interface {
	metav1.Object
	runtime.Object
}

// Key names an object as its URL does.
type Key struct{ Resource, Namespace, Name string }

// change is one entry of the history that watches replay. Its place in that
// history, counted from one, is its resource version.
type change struct {
	resource string
	kind     watch.EventType
	object   Object
}

// Server holds objects, and serves them on the loopback address.
type Server struct {
	// Kubeconfig is a file that leads to the server.
	Kubeconfig string

	mu      sync.Mutex
	objects map[Key]Object
	history []change
	// changed is closed and replaced at each change.
	changed chan struct{}
	events  []corev1.Event
}

// Start runs a server until the end of the test.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), objects: map[Key]Object{}, changed: make(chan struct{})}
	listener := httptest.NewServer(s.routes())
	t.Cleanup(func() {
		listener.CloseClientConnections()
		listener.Close()
	})
	config := api.Config{
		Clusters:       map[string]*api.Cluster{"fake": {Server: listener.URL}},
		Contexts:       map[string]*api.Context{"fake": {Cluster: "fake"}},
		CurrentContext: "fake",
	}
	if err := clientcmd.WriteToFile(config, s.Kubeconfig); err != nil {
		t.Fatal(err)
	}
	return s
}

// Create stores an object, which the caller must not change afterwards.
func (s *Server) Create(object Object) Key {
	kinds, _, _ := scheme.Scheme.ObjectKinds(object) // It knows every core type.
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	key := Key{strings.ToLower(kinds[0].Kind) + "s", object.GetNamespace(), object.GetName()}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(key, watch.Added, object)
	return key
}

func (s *Server) store(key Key, kind watch.EventType, object Object) {
	object.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	s.objects[key] = object
	s.history = append(s.history, change{key.Resource, kind, object})
	close(s.changed)
	s.changed = make(chan struct{})
}

// Annotate sets an annotation, or removes it if the value is empty.
func (s *Server) Annotate(key Key, name, value string) { s.patch(key, map[string]string{name: value}) }

// patch returns nil if there is no such object.
func (s *Server) patch(key Key, changes map[string]string) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	stored := s.objects[key]
	if stored == nil {
		return nil
	}
	annotations := map[string]string{}
	maps.Copy(annotations, stored.GetAnnotations())
	maps.Copy(annotations, changes)
	maps.DeleteFunc(annotations, func(_, value string) bool { return value == "" })
	patched := stored.DeepCopyObject().(Object)
	patched.SetAnnotations(annotations)
	s.store(key, watch.Modified, patched)
	return patched
}

// Annotation returns an annotation of an object that exists.
func (s *Server) Annotation(key Key, name string) string { return s.get(key).GetAnnotations()[name] }

func (s *Server) get(key Key) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[key]
}

// Events returns the events that were recorded, without their repeats.
func (s *Server) Events() []corev1.Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}
