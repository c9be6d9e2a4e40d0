package install

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestADownloadMustMatchItsChecksum(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/{name}", func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.PathValue("name")) })
	server := httptest.NewServer(mux)
	defer server.Close()
	checksum := fmt.Sprintf("%x", sha256.Sum256([]byte("right")))
	for path, want := range map[string]string{"/right": "right<nil>", "/wrong": "has the SHA-256", "/not/there": "404"} {
		content, err := download(t.Context(), server.URL+path, checksum)
		if got := string(content) + fmt.Sprint(err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", path, got, want)
		}
	}
}

func TestALocalCopyMustHoldTheCRDs(t *testing.T) {
	_, err := readCRDs(func(string) ([]byte, error) { return []byte("{apiVersion: v1, kind: Pod, metadata: {name: a}}"), nil })
	if !strings.Contains(fmt.Sprint(err), "is not the CRD of") {
		t.Errorf("got %v", err)
	}
}
