package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestThePagesAreCurrent(t *testing.T) {
	for _, page := range pages {
		want, err := render(page)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile(filepath.Join(docs, page)); err != nil || string(got) != want {
			t.Errorf(`docs/%s is out of date: run "make update" (%v)`, page, err)
		}
	}
}
