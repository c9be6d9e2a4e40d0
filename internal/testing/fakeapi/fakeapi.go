// Package fakeapi is an API server in memory, for tests of faultcsi's clients. It serves
// get, list, watch and patch, and driver.go answers rules as a node's driver would.
package fakeapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

type object interface {
	metav1.Object
	runtime.Object
}

// Request is one that a client has made.
type Request struct{ Verb, Resource, FieldManager string }

// Server has one namespace, so it tells objects apart by resource and name.
type Server struct {
	url string

	mu       sync.Mutex
	objects  map[string]map[string]object
	version  int
	changed  chan struct{} // closed and replaced at each change
	requests []Request
	allowed  func(Request) bool
	driver   driver
}

// Start returns a cluster with the driver installed, the Namespace and the Node, and no claims.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{objects: map[string]map[string]object{}, changed: make(chan struct{}), allowed: func(Request) bool { return true }}
	s.install()
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

// Config is for a client of the server.
func (s *Server) Config() *rest.Config { return &rest.Config{Host: s.url} }

// Allow forbids from now on the requests that allowed refuses.
func (s *Server) Allow(allowed func(Request) bool) { s.change(func() { s.allowed = allowed }) }

// Add stores an object as it is, such as a workload. It replaces one of the same name.
func (s *Server) Add(resource string, o object) { s.change(func() { s.add(resource, o) }) }

// Requests returns those made so far.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Annotation returns one annotation of an object.
func (s *Server) Annotation(resource, name, key string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.objects[resource][name].GetAnnotations()[key]
}

// Annotate sets an annotation as kubectl would, or with no value removes it.
func (s *Server) Annotate(resource, name, key, value string) {
	s.change(func() { s.annotate(s.objects[resource][name], key, value) })
}

// change runs an edit under the lock, and lets the driver answer it.
func (s *Server) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
	s.answer()
}

func (s *Server) annotate(o object, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, o.GetAnnotations())
	annotations[key] = value
	if value == "" {
		delete(annotations, key)
	}
	if !maps.Equal(annotations, o.GetAnnotations()) {
		o.SetAnnotations(annotations)
		s.bump(o)
	}
}

func (s *Server) add(resource string, o object) {
	kinds, _, _ := scheme.Scheme.ObjectKinds(o)
	o.GetObjectKind().SetGroupVersionKind(kinds[0])
	if s.objects[resource] == nil {
		s.objects[resource] = map[string]object{}
	}
	s.objects[resource][o.GetName()] = o
	s.bump(o)
}

func (s *Server) bump(o object) {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	_, path, _ := strings.Cut(r.URL.Path, "/v1/")
	parts := strings.Split(path, "/")
	if len(parts) > 2 {
		parts = parts[2:] // past namespaces/NAME
	}
	resource, name := parts[0], strings.Join(parts[1:], "")
	request := Request{Verb: strings.ToLower(r.Method), Resource: resource, FieldManager: r.URL.Query().Get("fieldManager")}
	if r.URL.Query().Has("watch") {
		request.Verb = "watch"
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, request)
	o, found := s.objects[resource][name]
	switch {
	case !s.allowed(request):
		fail(w, apierrors.NewForbidden(schema.GroupResource{Resource: resource}, name, http.ErrNotSupported))
	case request.Verb == "watch":
		s.watch(w, r, resource)
	case name == "":
		s.list(w, resource, r.URL.Query().Get("labelSelector"))
	case !found:
		fail(w, apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name))
	case request.Verb == "patch":
		s.patch(w, r, o)
	default:
		send(w, o)
	}
}

func (s *Server) list(w http.ResponseWriter, resource, selector string) {
	matcher, err := labels.Parse(selector)
	if err != nil {
		fail(w, apierrors.NewBadRequest(err.Error()))
		return
	}
	items := slices.SortedFunc(maps.Values(s.objects[resource]), func(a, b object) int { return strings.Compare(a.GetName(), b.GetName()) })
	send(w, map[string][]object{"items": slices.DeleteFunc(items, func(o object) bool { return !matcher.Matches(labels.Set(o.GetLabels())) })})
}

// watch sends every object of a resource that is new to the client. It lets go of the lock while it waits.
func (s *Server) watch(w http.ResponseWriter, r *http.Request, resource string) {
	for sent := map[string]string{}; r.Context().Err() == nil; {
		for name, o := range s.objects[resource] {
			if sent[name] != o.GetResourceVersion() {
				sent[name] = o.GetResourceVersion()
				send(w, metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Object: o}})
			}
		}
		_ = http.NewResponseController(w).Flush() // the client may have gone
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-r.Context().Done():
		}
		s.mu.Lock()
	}
}

func (s *Server) patch(w http.ResponseWriter, r *http.Request, o object) {
	var patch metav1.PartialObjectMetadata // in which null reads as no value
	if err := json.NewDecoder(r.Body).Decode(&patch); err != nil {
		fail(w, apierrors.NewBadRequest(err.Error()))
		return
	}
	if patch.ResourceVersion != o.GetResourceVersion() {
		fail(w, apierrors.NewConflict(schema.GroupResource{}, o.GetName(), http.ErrNotSupported))
		return
	}
	for key, value := range patch.Annotations {
		s.annotate(o, key, value)
	}
	send(w, o)
	s.answer()
}

func fail(w http.ResponseWriter, err *apierrors.StatusError) {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	w.WriteHeader(int(status.Code))
	send(w, status)
}

func send(w http.ResponseWriter, value any) { _ = json.NewEncoder(w).Encode(value) } // the client may have gone
